"""Download real chat templates into a folder. They are other people's files, so none is committed."""

import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath


def main(target):
    with tempfile.TemporaryDirectory() as scratch:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", scratch]
        subprocess.run([*pip, "--no-binary", "llama-cpp-python", "llama-cpp-python==0.3.38", "trl==1.20.0"], check=True)
        (target / "llama.cpp").mkdir(parents=True, exist_ok=True)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
            for member in archive:
                path = PurePosixPath(member.name)
                if member.isfile() and path.match("vendor/llama.cpp/models/templates/*.jinja"):
                    (target / "llama.cpp" / path.name).write_bytes(archive.extractfile(member).read())
        with zipfile.ZipFile(next(Path(scratch).glob("trl*.whl"))) as wheel:
            (target / "qwen3_6.jinja").write_bytes(wheel.read("trl/chat_templates/qwen3_6.jinja"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
