"""Time Flair's two relation models, in an environment that has Flair: `flair_peer.py ENCODER SENTENCES_FILE`.

Only `predict` is timed. bertre's figures also include reading, sentence splitting and writing.
"""

import json
import sys
import time
from pathlib import Path

from flair.data import Dictionary, Sentence, Span
from flair.embeddings import TransformerDocumentEmbeddings, TransformerWordEmbeddings
from flair.models import RelationClassifier, RelationExtractor

TYPE_PAIRS = [("CHEMICAL", "GENE-Y"), ("CHEMICAL", "GENE-N")]
WARMUP_SENTENCE_COUNT = 12


def build_sentence(record):
    sentence = Sentence(record["text"])
    for start, end, entity_type in record["entities"]:
        if tokens := [token for token in sentence if token.start_position < end and token.end_position > start]:
            Span(tokens).set_label("ner", entity_type)
    return sentence


def measure_pairs_per_second(model, records):
    model.eval()
    model.predict([build_sentence(record) for record in records[-WARMUP_SENTENCE_COUNT:]], mini_batch_size=32)
    sentences = [build_sentence(record) for record in records[:-WARMUP_SENTENCE_COUNT]]
    types_by_sentence = [[span.get_label("ner").value for span in sentence.get_spans("ner")] for sentence in sentences]
    pair_count = sum((head, tail) in TYPE_PAIRS for types in types_by_sentence for head in types for tail in types)
    start = time.perf_counter()
    model.predict(sentences, mini_batch_size=32)
    return pair_count / (time.perf_counter() - start)


def main():
    encoder, records = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    labels = Dictionary(add_unk=False)
    for label in ("O", "CPR:3", "CPR:4", "CPR:5", "CPR:6", "CPR:9"):
        labels.add_item(label)
    options = {"label_dictionary": labels, "label_type": "relation"}
    extractor = RelationExtractor(
        TransformerWordEmbeddings(encoder), entity_label_type="ner", entity_pair_filters=TYPE_PAIRS, **options
    )
    classifier = RelationClassifier(
        TransformerDocumentEmbeddings(encoder), entity_label_types="ner", entity_pair_labels=set(TYPE_PAIRS), **options
    )
    rates = {
        "Flair RelationExtractor": measure_pairs_per_second(extractor, records),
        "Flair RelationClassifier": measure_pairs_per_second(classifier, records[:72]),
    }
    print(json.dumps(rates))


if __name__ == "__main__":
    main()
