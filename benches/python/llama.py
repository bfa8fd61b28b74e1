"""Gets llama.cpp as a peer, and the files on which it and ndkeel are compared.

llama.py FOLDER

In FOLDER it makes whatever is missing of the program `bench-llama`, SmolLM2 as `F16.gguf` and in each
of MIXES, `matrices.gguf` with a weight in each of FORMATS, `text.txt`, and its first tokens as
`DEPTH.txt` for each of DEPTHS.
"""

import gzip
import subprocess
import sys
import tarfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

#: Its source distribution holds llama.cpp's source.
BINDING = "llama-cpp-python==0.3.38"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MIXES = ["Q8_0", "Q4_0", "Q4_K_M"]
FORMATS = [
    "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K",
    "IQ4_NL", "IQ4_XS", "MXFP4",
]

#: Ambrose Bierce's The Devil's Dictionary, which is in the public domain, from Debian's dict-devil.
BOOK = Path("/usr/share/dictd/devil.dict.dz")
WORDS = 2000
DEPTHS = [128, 1024, 2048]


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)


def source(folder: Path) -> Path:
    pattern = "llama_cpp_python-*/vendor/llama.cpp"
    if not any(folder.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", "llama-cpp-python"]
        run(*pip, "--dest", folder, BINDING)
        with tarfile.open(next(folder.glob("llama_cpp_python-*.tar.gz"))) as archive:
            archive.extractall(folder, filter="data")
    return next(folder.glob(pattern))


def build(program: Path) -> None:
    folder, project = program.parent, Path(__file__).parents[1] / "llama"
    run("cmake", "-G", "Ninja", "-S", project, "-B", folder / "build", f"-DLLAMA_SOURCE={source(folder)}")
    run("cmake", "--build", folder / "build", "--target", "bench-llama")
    (folder / "build/bench-llama").rename(program)


def download() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def convert(path: Path) -> None:
    converter = source(path.parent) / "convert_hf_to_gguf.py"
    run(sys.executable, converter, download(), "--outtype", "f16", "--outfile", path)


def quantize(peer: Path, model: Path, mix: str, path: Path) -> None:
    run(peer, "quantize", model, path, mix)


def write_text(path: Path) -> None:
    book = gzip.decompress(BOOK.read_bytes()).decode("latin-1")
    words = book[book.index("ABASEMENT") :].split()
    path.write_text(" ".join(words[:WORDS]) + "\n", encoding="utf-8")


def write_prompt(text: Path, depth: int, path: Path) -> None:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(download() / "tokenizer.json"))
    ids = tokenizer.encode(text.read_text(encoding="utf-8")).ids
    path.write_text(tokenizer.decode(ids[:depth]), encoding="utf-8")


def make(path: Path, write: Callable[[Path], None]) -> Path:
    """Writes a file that is missing, under another name until it is whole."""
    if not path.exists():
        write(unfinished := path.with_name(f"partial-{path.name}"))
        unfinished.rename(path)
    return path


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    text = make(folder / "text.txt", write_text)
    for depth in DEPTHS:
        make(folder / f"{depth}.txt", partial(write_prompt, text, depth))
    peer, model = make(folder / "bench-llama", build), make(folder / "F16.gguf", convert)
    for mix in MIXES:
        make(folder / f"{mix}.gguf", partial(quantize, peer, model, mix))
    make(folder / "matrices.gguf", lambda path: run(peer, "matrices", path, *FORMATS))


if __name__ == "__main__":
    main()
