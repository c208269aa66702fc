"""Puts ONNX Runtime's headers and licence into a folder. Only conda-forge packages them, and this needs no conda."""

import argparse
import asyncio
import shutil
import tempfile
from pathlib import Path

from rattler import Channel, Client
from rattler.package_streaming import download_and_extract

# The headers are the same for every platform.
PACKAGE = "linux-64/onnxruntime-cpp-1.24.2-hc421db2_0_cpu.conda"
SHA256 = "b7bfb985994f2fd5efec3e513e07f4ee54b5b452db93f9e3c377fbffc4a1561c"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    address = f"{Channel('conda-forge').base_url.rstrip('/')}/{PACKAGE}"
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        package = Path(name)
        digest, _ = asyncio.run(download_and_extract(Client.default_client(), address, package))
        if digest.hex() != SHA256:
            raise SystemExit(f"{PACKAGE} has the SHA-256 {digest.hex()}, not {SHA256}")
        headers = next(package.rglob("onnxruntime_c_api.h")).parent
        shutil.copy(package / "info" / "licenses" / "LICENSE", headers)
        headers.rename(folder)


if __name__ == "__main__":
    main()
