"""How many generated models `repair` mends, judged by running each row without its padding.

KERAS_BACKEND=torch python benchmarks/repair_models.py [--first SEED] [--count N]
"""

import argparse
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path
from statistics import median

import keras

from masklint.errors import UsageError
from masklint.runtime import repair

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures" / "audit"))
from repairable import draw, largest_difference

TOLERANCE = 1e-4


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=1000)
    parser.add_argument("--count", type=int, default=100)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    tally, seconds = Counter[str](), []
    for seed in range(arguments.first, arguments.first + arguments.count):
        model, x, real, description = draw(seed)
        is_faulty = largest_difference(model, model, x, real) > TOLERANCE
        start, detail = time.process_time(), ""
        try:
            mended = repair(model, x)
        except UsageError as error:
            verdict, detail = "refused", str(error)
        else:
            seconds.append(time.process_time() - start)
            with tempfile.TemporaryDirectory() as folder:
                mended.save(f"{folder}/mended.keras")
                loaded = keras.saving.load_model(f"{folder}/mended.keras")
            is_right = largest_difference(loaded, model, x, real) <= TOLERANCE
            verdict = "wrong" if not is_right else "mended" if is_faulty else "outputs were right"
        tally[verdict] += 1
        print(f"{seed} {verdict}: {description} {detail}", flush=True)
    print(dict(tally), f"median CPU seconds: {median(seconds or [0]):.1f}")
    return int(bool(tally["wrong"] or tally["refused"]))


if __name__ == "__main__":
    sys.exit(main())
