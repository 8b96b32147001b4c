#!/usr/bin/env bash
# Builds, on x86-64 Linux, all the wheels that an ARM board needs for an offline install.
#
#     export/cross_build.sh ARM_PYTHON WHEELS [EXTRAS]
#
# ARM_PYTHON is the prefix of a Python for aarch64, of the same version as the `python3` that runs
# here. Only its headers are read. EXTRAS are as for pip, such as native-cuda,ais.
set -euo pipefail
if [ $# -lt 2 ]; then
  sed -n '2,7s/^# \?//p' "$0" >&2
  exit 2
fi
source=$(realpath "$(dirname "$0")/..")
version=$(python3 -c 'import sysconfig; print(sysconfig.get_python_version())')
headers=$(realpath "$1/include/python$version")
built=$(mktemp -d)
trap 'rm -rf "$built"' EXIT

_PYTHON_HOST_PLATFORM=linux-aarch64 \
  SETUPTOOLS_EXT_SUFFIX=.cpython-${version/./}-aarch64-linux-gnu.so \
  python3 -m pip wheel "$source" --no-deps -w "$built" \
  -C cmake.define.CMAKE_TOOLCHAIN_FILE="$source/cpp_ext/aarch64.cmake" \
  -C cmake.define.Python_INCLUDE_DIR="$headers"

# pip wants every manylinux tag named. glibc 2.35 is that of JetPack 6.
platforms=(--platform linux_aarch64 --platform manylinux2014_aarch64)
for minor in {17..35}; do
  platforms+=(--platform "manylinux_2_${minor}_aarch64")
done
wheel=$(echo "$built"/edgeship-*.whl)
python3 -m pip download "$wheel${3:+[$3]}" --only-binary :all: "${platforms[@]}" -d "$2"
