// What the runtime's tests use of this header and of stdlib.h, and Windows lacks.
#pragma once

enum { RTLD_NOW = 1, RTLD_LOCAL = 2, RTLD_NOLOAD = 4 };

struct Dl_info {
  char dli_fname[1024];
};

void* dlopen(const char* path, int flags);
void* dlsym(void* library, const char* name);
int dlclose(void* library);
const char* dlerror();
int dladdr(const void* address, Dl_info* info);

int setenv(const char* name, const char* value, int overwrite);
int unsetenv(const char* name);
char* mkdtemp(char* pattern);
