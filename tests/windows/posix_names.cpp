#include <direct.h>
#include <dlfcn.h>
#include <windows.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>

void* dlopen(const char* path, int flags) {
  return (flags & RTLD_NOLOAD) != 0 ? GetModuleHandleA(path) : LoadLibraryA(path);
}

void* dlsym(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

int dlclose(void* library) { return FreeLibrary(static_cast<HMODULE>(library)) ? 0 : 1; }

const char* dlerror() { return "the library did not load"; }

int dladdr(const void* address, Dl_info* info) {
  HMODULE library = nullptr;
  return GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, static_cast<const char*>(address), &library) &&
         GetModuleFileNameA(library, info->dli_fname, sizeof info->dli_fname);
}

int setenv(const char* name, const char* value, int /*overwrite*/) { return _putenv_s(name, value); }

int unsetenv(const char* name) { return _putenv_s(name, ""); }

char* mkdtemp(char* pattern) {
  std::snprintf(pattern + std::strlen(pattern) - 6, 7, "%06x", std::random_device()() & 0xFFFFFF);
  return _mkdir(pattern) == 0 ? pattern : nullptr;
}
