"""Extract relations from the plain text of the demo's held-out sentences, and compare them with the labels."""

import sys
from collections import Counter
from pathlib import Path

import bertre


def get_scores_by_relation(document: bertre.Document) -> dict[str, float | None]:
    mentions = {entity.id: entity.get_text(document.text) for entity in document.entities}
    return {f"{mentions[item.head]} --{item.label}--> {mentions[item.tail]}": item.score for item in document.relations}


documents = list(bertre.read_documents(Path(__file__).with_name("test.jsonl")))
predictions = bertre.Predictor(sys.argv[1]).predict([{"text": document.text} for document in documents])
counts = Counter(correct=0, WRONG=0, MISSED=0)
for document, prediction in zip(documents, predictions, strict=True):
    print(document.text)
    gold, predicted = get_scores_by_relation(document), get_scores_by_relation(prediction)
    for relation, score in (gold | predicted).items():
        outcome = "MISSED" if score is None else "correct" if relation in gold else "WRONG"
        counts[outcome] += 1
        print(f"    {outcome:8}{relation}" + ("" if score is None else f"  ({score:.2f})"))
print("\nAgainst the held-out labels:", ", ".join(f"{count} {outcome.lower()}" for outcome, count in counts.items()))
