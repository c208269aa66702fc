#!/usr/bin/env bash
# Runs a command so that it, and all that it starts, can run programs for aarch64:
#
#   tools/emulate.sh SYSROOT MORE_LIBRARIES COMMAND...
#
# QEMU is registered in a namespace of the command's own, which takes Linux 6.7 and leaves the system as it is.
set -euo pipefail
export QEMU_LD_PREFIX=$1 QEMU_SET_ENV=LD_LIBRARY_PATH=$2
shift 2
readonly ELF='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
readonly MASK='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
exec /usr/bin/unshare --map-root-user --mount /bin/bash -euc '
  /bin/mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
  printf %s "$0" >/proc/sys/fs/binfmt_misc/register
  exec "$@"' ":aarch64:M::$ELF:$MASK:/usr/bin/qemu-aarch64:" "$@"
