"""gensim beside the `word2vec` program.

word2vec.py corpus OUT.txt              about 9 million words from Debian's dict-gcide and dict-wn
word2vec.py train CORPUS [FLAGS]        gensim's training, timed as the program times its own
word2vec.py compare CORPUS PROGRAM [FLAGS]    the scores of both, as a mean of seeds
"""

import argparse
import gzip
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import gensim
from gensim.models import KeyedVectors, Word2Vec
from gensim.test.utils import datapath

#: How many points below gensim's a score may be.
MARGIN = 2.0


def make_corpus(out: Path, dictionaries: Path) -> None:
    """One paragraph a line, in lower-case letters."""
    texts = [gzip.decompress((dictionaries / f"{it}.dict.dz").read_bytes()) for it in ("gcide", "wn")]
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w") as file:
        for text in texts:
            for paragraph in re.split(r"\n(?=\S|\n)", text.decode("latin-1").lower()):
                if words := re.findall("[a-z]+", paragraph):
                    print(*words, file=file)


def train(args: argparse.Namespace, seed: int) -> KeyedVectors:
    model = Word2Vec(
        sg=args.sg, hs=args.hs, negative=args.negative, workers=args.threads, seed=seed
    )
    # From a file, gensim reads and trains without the interpreter's lock: its fastest way.
    model.build_vocab(corpus_file=args.corpus)
    start = time.perf_counter()
    model.train(corpus_file=args.corpus, total_words=model.corpus_total_words, epochs=args.epochs)
    print(f"version: {gensim.__version__}\ntime: {time.perf_counter() - start}", file=sys.stderr)
    return model.wv


def run_program(args: argparse.Namespace, seed: int) -> KeyedVectors:
    names = ("sg", "hs", "negative", "epochs", "threads", "device")
    flags = [f"--{name}={getattr(args, name)}" for name in names]
    with tempfile.TemporaryDirectory() as folder:
        out = os.path.join(folder, "vectors.txt")
        subprocess.run([args.program, args.corpus, "-o", out, f"--seed={seed}", *flags], check=True)
        return KeyedVectors.load_word2vec_format(out)


def scores(vectors: KeyedVectors) -> tuple[float, float]:
    """The analogies answered, and Spearman's correlation on WordSim-353, both out of 100."""
    # The words that word2vec's own evaluation searches.
    analogies, _ = vectors.evaluate_word_analogies(
        datapath("questions-words.txt"), restrict_vocab=30_000
    )
    _, spearman, _ = vectors.evaluate_word_pairs(datapath("wordsim353.tsv"))
    return 100 * analogies, 100 * spearman[0]


def compare(args: argparse.Namespace) -> bool:
    means = {}
    for name, side in (("ndkeel", run_program), ("gensim", train)):
        runs = []
        for seed in range(1, args.seeds + 1):
            runs.append(scores(side(args, seed)))
            print(f"{name} seed {seed}: analogies {runs[-1][0]:.1f}, WordSim-353 {runs[-1][1]:.1f}")
        means[name] = [mean(column) for column in zip(*runs)]
        print(f"{name} mean: analogies {means[name][0]:.1f}, WordSim-353 {means[name][1]:.1f}")
    return all(ours >= theirs - MARGIN for ours, theirs in zip(means["ndkeel"], means["gensim"]))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=["corpus", "train", "compare"])
    parser.add_argument("corpus")
    parser.add_argument("program", nargs="?", default="target/release/word2vec")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dictionaries", type=Path, default=Path("/usr/share/dictd"))
    defaults = {"sg": 0, "hs": 0, "negative": 5, "epochs": 5, "seeds": 3, "threads": os.cpu_count()}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    if args.command == "corpus":
        make_corpus(Path(args.corpus), args.dictionaries)
    elif args.command == "train":
        train(args, seed=1)
    elif not compare(args):
        sys.exit(f"a score is more than {MARGIN} points below gensim's")


if __name__ == "__main__":
    main()
