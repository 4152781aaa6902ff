"""Right and wrong hits of the semantic cache, through the router and a real embedding model.

    .venv/bin/python -m bench.compare.semantic [--model NAME] [--thresholds 0.9 0.95] [FILE...]

Every question of a file is stored, in one context. Then each is asked retyped, in other words, and
as a near miss. A hit is right only if it is the answer to the same question.
"""

import argparse
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from tests.support.embedder import EMBEDDING_MODEL, Embedder
from tests.support.programs import wait_until
from tests.support.router import Router, chat
from tests.support.standin import Standin

HEADER = "x-warmpath-semantic-cache"
COLUMNS = {
    "retyped": "Right: retyped",
    "paraphrase": "Right: other words",
    "negation": "Wrong: negated",
    "opposite": "Wrong: opposite word",
    "symbol": "Wrong: other symbol",
    "digits": "Wrong: other digits",
    "words": "Wrong: other number in words",
    "name": "Wrong: other name",
    "order": "Wrong: reversed",
    "stranger": "Wrong: another question's",
}


class Case(NamedTuple):
    kind: str
    question: str
    retyped: str
    paraphrase: str
    near_miss: str


def read_cases(path: Path) -> list[Case]:
    lines = path.read_text().splitlines()
    return [Case(*line.split(" | ")) for line in lines if not line.startswith("#")]


def count_hits(cases: list[Case], embedder_url: str, threshold: float) -> Counter[str]:
    stored = {case.question for case in cases}

    def repeat_question(call: Any) -> None:
        """Only the stored questions get a whole answer, so no variant is ever kept."""
        question = call.json["messages"][-1]["content"]
        reason = "stop" if question in stored else "length"
        call.reply({"choices": [{"message": {"content": question}, "finish_reason": reason}]})

    flags = {"semantic_threshold": threshold, "semantic_timeout": "60s", "variant": "release"}
    hits: Counter[str] = Counter()
    with (
        Standin(repeat_question) as worker,
        Router(worker, semantic_embedder=embedder_url, **flags) as router,
    ):
        for case in cases:
            router.post(chat(case.question), headers={HEADER: "on"})
        wait_until(lambda: router.metric("semantic_answers") == len(cases), "the answers")
        for case in cases:
            variants = {"retyped": case.retyped, "paraphrase": case.paraphrase}
            for kind, text in {**variants, case.kind: case.near_miss}.items():
                reply = router.post(chat(text), headers={HEADER: "on"})
                if reply.headers[HEADER] == "hit":
                    own = reply.json["choices"][0]["message"]["content"] == case.question
                    hits[kind if own else "stranger"] += 1
        assert not router.metric('semantic_requests_total{result="failure"}')
    return hits


def print_table(cases: list[Case], embedder_url: str, thresholds: list[float]) -> None:
    totals = Counter(case.kind for case in cases)
    totals.update(retyped=len(cases), paraphrase=len(cases), stranger=3 * len(cases))
    results = [count_hits(cases, embedder_url, value) for value in thresholds]
    print("| Hits | Asked |", " | ".join(f"{value:.2f}" for value in thresholds), "|")
    print("|---|---:|" + "---:|" * len(results))
    for kind, title in COLUMNS.items():
        if totals[kind]:
            counts = " | ".join(str(hits[kind]) for hits in results)
            print(f"| {title} | {totals[kind]} | {counts} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=EMBEDDING_MODEL)
    parser.add_argument(
        "--thresholds", type=float, nargs="+", default=[0.9, 0.93, 0.95, 0.97, 0.99]
    )
    files = sorted(Path(__file__).parent.glob("semantic_questions*.txt"))
    parser.add_argument("files", type=Path, nargs="*", default=files)
    arguments = parser.parse_args()
    with Embedder(arguments.model) as embedder:
        for path in arguments.files:
            print(f"\n{path.name}\n")
            print_table(read_cases(path), embedder.url, arguments.thresholds)


if __name__ == "__main__":
    main()
