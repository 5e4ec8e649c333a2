"""Time Flair's tagger followed by its extractor, in an environment that has Flair: `flair_raw_text.py ENCODER DIR`.

DIR holds train.json and test.json from cases.py. Flair is trained briefly on the first call, because the number of
entities that it finds sets its cost, and is saved in DIR. Only prediction is timed, on split sentences.
"""

import json
import random
import sys
import time
from pathlib import Path

import torch
from flair.data import Dictionary, Relation, Sentence
from flair.embeddings import TransformerWordEmbeddings
from flair.models import RelationExtractor, SequenceTagger

BATCH_SIZE, STEP_COUNT = 16, 250
ENCODER_LEARNING_RATE, HEAD_LEARNING_RATE = 1e-4, 1e-3


def train_briefly(model, records, compute_loss):
    is_encoder = {id(parameter) for name, parameter in model.named_parameters() if ".model." in name}
    groups = [[item for item in model.parameters() if (id(item) in is_encoder) == flag] for flag in (True, False)]
    rates = ENCODER_LEARNING_RATE, HEAD_LEARNING_RATE
    optimizer = torch.optim.AdamW([{"params": group, "lr": rate} for group, rate in zip(groups, rates, strict=True)])
    records, generator = sorted(records, key=lambda record: len(record["words"])), random.Random(0)
    model.train()
    for _ in range(STEP_COUNT):
        start = generator.randrange(len(records) - BATCH_SIZE)
        compute_loss(records[start : start + BATCH_SIZE]).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()


def load_or_train(model, path, records, compute_loss):
    if not path.exists():
        train_briefly(model, records, compute_loss)
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path, weights_only=True))
    model.eval()


def list_labels(records, key):
    return sorted({item[-1] for record in records for item in record[key]})


def build_flair(encoder, directory, records):
    def build_dictionary(key, *others):
        dictionary = Dictionary(add_unk=False)
        for label in (*others, *list_labels(records, key)):
            dictionary.add_item(label)
        dictionary.span_labels = key == "entities"
        return dictionary

    def build_sentence(record):
        sentence = Sentence(record["words"])
        spans = [sentence[first : last + 1].set_label("ner", type) for first, last, type in record["entities"]]
        for head, tail, label in record["relations"]:
            Relation(spans[head], spans[tail]).set_label("relation", label)
        return sentence

    # The settings of Flair's tutorial for fine-tuning a transformer, which are also its fastest.
    plain = {"use_crf": False, "use_rnn": False, "reproject_embeddings": False}
    tagger = SequenceTagger(TransformerWordEmbeddings(encoder), build_dictionary("entities"), "ner", **plain)
    extractor = RelationExtractor(
        TransformerWordEmbeddings(encoder), "relation", "ner", label_dictionary=build_dictionary("relations", "O")
    )
    related = [record for record in records if record["relations"]]
    for name, model, examples in (("tagger", tagger, records), ("extractor", extractor, related)):

        def compute_loss(batch, model=model):
            return model.forward_loss(list(map(build_sentence, batch)))[0]

        load_or_train(model, directory / f"flair-{name}.pt", examples, compute_loss)

    def predict(texts):
        sentences = list(map(Sentence, texts))
        tagger.predict(sentences, mini_batch_size=32)
        extractor.predict([item for item in sentences if len(item.get_spans("ner")) > 1], mini_batch_size=32)
        return tuple(sum(len(item.get_labels(name)) for item in sentences) for name in ("ner", "relation"))

    return predict


def main():
    encoder, directory = sys.argv[1], Path(sys.argv[2])
    train, test = (json.loads((directory / f"{name}.json").read_text()) for name in ("train", "test"))
    torch.manual_seed(0)
    predict = build_flair(encoder, directory, train)
    predict([" ".join(record["words"]) for record in train[:64]])
    texts = sorted((" ".join(record["words"]) for record in test), key=len)  # Sorting minimizes Flair's padding.
    start = time.perf_counter()
    entity_count, relation_count = predict(texts)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "entity_count": entity_count, "relation_count": relation_count}))


if __name__ == "__main__":
    main()
