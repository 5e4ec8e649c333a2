"""The measurements that speed.py runs, each in a new process: `cases.py FUNCTION JSON_ARGUMENTS`.

Every such function takes the directory of corpora as its first argument, and returns a dict. `rate` is per second.
"""

import json
import random
import resource
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import bertre
from bertre.tasks.candidates import find_candidates
from bertre.tasks.definition import define_task

WARMUP_SENTENCE_COUNT = 128
BASELINE_BATCH_SIZE = 32


def get_device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def get_synchronized_time():
    """Return `time.perf_counter()` after all queued CUDA kernels have finished."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_seconds(function):
    start = get_synchronized_time()
    function()
    return get_synchronized_time() - start


def get_peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def sample_sentences(corpora, count):
    """Return warm-up documents and `count` other documents from ChemProt-13."""
    documents = bertre.load_corpus("chemprot-13", Path(corpora, "chemprot-scibert"))["train"]
    sample = random.Random(0).sample(documents, count + WARMUP_SENTENCE_COUNT)
    return sample[:WARMUP_SENTENCE_COUNT], sample[WARMUP_SENTENCE_COUNT:]


def load_abstracts(corpora, split="development"):
    return list(bertre.read_documents(Path(corpora, "chemprot-original", f"chemprot_{split}")))


def build_model(encoder, architecture, documents, schema, **config):
    """Return a model with an untrained head. Architectures joined by "+" give an ensemble."""
    if "+" in architecture:
        members = [build_model(encoder, name, documents, schema) for name in architecture.split("+")]
        return bertre.EnsembleForRelationClassification.from_members(members)
    processor = bertre.RelationProcessor.from_encoder(encoder, documents, schema=schema)
    model = bertre.AutoModelForRelationClassification.from_encoder(
        encoder, architecture=architecture, processor=processor, **config
    )
    return model.to(get_device()).eval()


def count_flops_per_pair(model, documents):
    processor = model.processor
    encodings = processor.encode([find_candidates(item, processor.schema, processor.protocol) for item in documents])
    return count_flops(model, encodings) / sum(len(encoding.pair_ids) for encoding in encodings)


def count_flops(model, encodings):
    """Count the operations of the encoder's linear layers in one forward pass, without padding."""
    parameters = model.encoder.named_parameters()
    weight_count = sum(weight.numel() for name, weight in parameters if weight.dim() == 2 and "embed" not in name)
    return 2 * weight_count * sum(len(encoding.input_ids) for encoding in encodings)


def measure_peak_flops(corpora, row_count=2048, include_int8=False):
    """Return the operations per second of one large matrix product, as the best of 20 runs.

    "float" is in the precision that bertre uses on this device.
    """
    import torch

    from bertre.runtime.devices import uses_bf16

    dtype = torch.bfloat16 if uses_bf16("auto", torch.device(get_device())) else torch.float32
    left, right = torch.randn(row_count, 3072, device=get_device()), torch.randn(3072, 3072, device=get_device())
    products = {
        "float": partial(torch.nn.functional.linear, left.to(dtype), right.to(dtype)),
        "int8": partial(torch._int_mm, left.to(torch.int8), right.to(torch.int8).t()),
    }
    if not include_int8:  # Without VNNI, PyTorch's int8 product takes minutes.
        del products["int8"]
    flop_count = 2 * row_count * 3072**2
    return {name: flop_count / min(measure_seconds(product) for _ in range(20)) for name, product in products.items()}


def measure_baseline(corpora, encoder, task, batch_count=3):
    """Time plain transformers with OpenNRE's settings: fp32, padding to 128 tokens, and batches of 32."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(encoder)
    model = AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=13)
    model.to(get_device()).train(task == "train")
    optimizer = torch.optim.AdamW(model.parameters(), 2e-5)
    _, documents = sample_sentences(corpora, BASELINE_BATCH_SIZE * (2 + batch_count))
    texts = [document.text for document in documents]
    batches = [texts[start : start + BASELINE_BATCH_SIZE] for start in range(0, len(texts), BASELINE_BATCH_SIZE)]

    def run_batches(selected_batches):
        for batch in selected_batches:
            inputs = tokenizer(batch, padding="max_length", max_length=128, truncation=True, return_tensors="pt")
            labels = torch.zeros(len(batch), dtype=torch.long, device=model.device)
            with torch.set_grad_enabled(task == "train"):
                loss = model(**inputs.to(model.device), labels=labels).loss
            if task == "train":
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()

    run_batches(batches[:2])
    return {"rate": BASELINE_BATCH_SIZE * batch_count / measure_seconds(partial(run_batches, batches[2:]))}


def measure_training(corpora, encoder, architecture, sentence_count, frozen=False):
    """Time the second epoch, which excludes heap growth and the filling of a frozen encoder's feature cache."""
    from transformers import TrainerCallback

    bertre.tune_process()
    epoch_end_times = []

    class EpochTimer(TrainerCallback):
        def on_epoch_end(self, *args, **kwargs):
            epoch_end_times.append(get_synchronized_time())

    _, documents = sample_sentences(corpora, sentence_count)
    model = build_model(encoder, architecture, documents, "chemprot-13", freeze_encoder=frozen)
    with TemporaryDirectory() as directory:
        arguments = bertre.RelationTrainingArguments.for_model(model, directory, num_train_epochs=2, save_strategy="no")
        bertre.RelationTrainer(model, arguments, train_dataset=documents, callbacks=[EpochTimer]).train()
    rate = sentence_count / (epoch_end_times[1] - epoch_end_times[0])
    return {"rate": rate, "flops_per_pair": count_flops_per_pair(model, documents)}


def measure_prediction(corpora, encoder, architecture, sentence_count):
    bertre.tune_process(for_prediction=True)
    warmup_documents, documents = sample_sentences(corpora, sentence_count)
    model = build_model(encoder, architecture, documents, "chemprot-13")
    predictor = bertre.Predictor(model)
    list(predictor.predict(warmup_documents))
    rate = sentence_count / measure_seconds(lambda: list(predictor.predict(documents)))
    return {"rate": rate} | ({} if "+" in architecture else {"flops_per_pair": count_flops_per_pair(model, documents)})


def measure_architecture(corpora, encoder, architecture):
    functions = {
        "train": measure_training,
        "frozen": partial(measure_training, frozen=True),
        "predict": measure_prediction,
    }
    return {name: function(corpora, encoder, architecture, 320)["rate"] for name, function in functions.items()}


def measure_corpus_run(corpora, encoder, architecture, document_count, int8=False):
    bertre.tune_process(for_prediction=True)
    documents = (load_abstracts(corpora) + load_abstracts(corpora, "test_gs"))[:document_count]
    model = build_model(encoder, architecture, documents, "chemprot")
    predictor = bertre.Predictor(bertre.export_model(model, int8=True, documents=documents[:1]) if int8 else model)
    list(predictor.predict(load_abstracts(corpora, "training")[:8]))
    with TemporaryDirectory() as directory:
        bertre.write_documents(documents, f"{directory}/input.jsonl")
        seconds = measure_file_prediction(predictor, directory)
    processor = model.processor
    pair_count = sum(len(find_candidates(item, processor.schema, processor.protocol).pairs) for item in documents)
    return {"rate": pair_count / seconds, "flops_per_pair": count_flops_per_pair(model, documents)}


def measure_file_prediction(predictor, directory, **options):
    input_path, output_path = f"{directory}/input.jsonl", f"{directory}/output.jsonl"
    return measure_seconds(
        partial(bertre.predict_corpus, predictor, [input_path], output_path, overwrite=True, **options)
    )


def measure_trained_model(corpora, model_directory, dev_path, int8):
    """Return the rate and F1 of one evaluation, from the input file to the scores."""
    bertre.tune_process(for_prediction=True)
    path = Path(corpora, dev_path)
    warmup_documents = list(islice(bertre.read_documents(path), 8))
    model = bertre.export_model(model_directory, int8=True, documents=warmup_documents) if int8 else model_directory
    predictor = bertre.Predictor(model)
    list(predictor.predict(warmup_documents))
    start = time.perf_counter()
    scores = predictor.evaluate(path).scores
    return {"f1": scores["f1"], "rate": scores["pairs"] / (time.perf_counter() - start)}


def write_flair_sentences(corpora, path):
    """Write the input of flair_peer.py: the sentences that have a candidate pair."""
    documents, records = load_abstracts(corpora)[:120], []
    schema, protocol = define_task(documents, "chemprot")
    for document in documents:
        candidates = find_candidates(document, schema, protocol)
        spans = (candidates.sentences.get_covering_span(pair.head.start) for pair in candidates.pairs)
        for start, end in dict.fromkeys(spans):
            entities = [
                (entity.start - start, entity.end - start, entity.type)
                for entity in document.entities
                if start <= entity.start < end
            ]
            records.append({"text": document.text[start:end], "entities": entities})
    Path(path).write_text(json.dumps(records))
    return {}


def measure_interfaces(corpora, encoder):
    from transformers import pipeline

    bertre.tune_process(for_prediction=True)
    documents, timings = load_abstracts(corpora), {}
    corpus_name = f"{len(documents)} abstracts"
    with TemporaryDirectory() as directory:
        model_directory, input_path = f"{directory}/model", f"{directory}/input.jsonl"
        build_model(encoder, "one-pass", documents, "chemprot").save_pretrained(model_directory)
        extract = pipeline("relation-classification", model=model_directory)
        entities = [bertre.Entity("T1", 0, 7, "CHEMICAL"), bertre.Entity("T2", 30, 35, "GENE-Y")]
        sentence = bertre.Document("1", "Aspirin irreversibly inhibits COX-1 in platelets.", entities)
        for name, document in (("one sentence", sentence), ("one abstract", documents[0])):
            seconds = median(measure_seconds(partial(extract, document)) for _ in range(21))
            timings[f"pipeline, {name}"] = f"{1000 * seconds:.1f} ms"
        timings[f"pipeline, {corpus_name}"] = f"{measure_seconds(partial(extract, documents)):.1f} s"
        predictor = bertre.Predictor(model_directory)
        timings[f"Predictor, {corpus_name}"] = f"{measure_seconds(lambda: list(predictor.predict(documents))):.1f} s"
        for name, input_documents in (("one abstract", documents[:1]), (corpus_name, documents)):
            bertre.write_documents(input_documents, input_path, overwrite=True)
            command = [sys.executable, "-m", "bertre", "predict", model_directory, input_path]
            seconds = measure_seconds(partial(subprocess.run, command, capture_output=True, check=True))
            timings[f"bertre predict, {name}"] = f"{seconds:.1f} s"
    return {"timings": timings}


def write_raw_text_inputs(corpora, directory):
    """Write SciERC's sentences for Flair. Its dev and test abstracts are the input, which bertre gets as text."""
    splits = bertre.load_corpus("scierc", Path(corpora, "scierc-dygie"))
    documents = {"train": splits["train"], "test": splits["validation"] + splits["test"]}
    for name, items in documents.items():
        records = [build_word_record(document, *span) for document in items for span in document.sentences]
        Path(directory, f"{name}.json").write_text(json.dumps(records))
    write_texts(Path(directory, "abstracts.jsonl"), [document.text for document in documents["test"]])
    return {"document_count": len(documents["test"])}


def write_texts(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def write_sized_inputs(corpora, directory):
    """Write SciERC's 500 abstracts as sentences, as they are, and joined to the length of a paper."""
    splits = bertre.load_corpus("scierc", Path(corpora, "scierc-dygie"))
    documents = [document for split in splits.values() for document in split]
    abstracts = [document.text for document in documents]
    texts = {
        "sentences": [document.text[start:end] for document in documents for start, end in document.sentences],
        "abstracts": abstracts,
        "papers": ["\n\n".join(abstracts[start : start + 50]) for start in range(0, len(abstracts), 50)],
    }
    for name, items in texts.items():
        write_texts(Path(directory, f"{name}.jsonl"), items)
    word_count = sum(len(text.split()) for text in abstracts)
    return {"words": word_count, "documents": {name: len(items) for name, items in texts.items()}}


def build_word_record(document, start, end):
    """Return one sentence, with its entities as inclusive word ranges and its relations as entity indices."""
    text, entities = document.text, [entity for entity in document.entities if start <= entity.start < end]
    indices = {entity.id: index for index, entity in enumerate(entities)}
    relations = (relation for relation in document.relations if indices.keys() >= {relation.head, relation.tail})
    return {
        "words": text[start:end].split(" "),
        "entities": [(text.count(" ", start, e.start), text.count(" ", start, e.end), e.type) for e in entities],
        "relations": [(indices[relation.head], indices[relation.tail], relation.label) for relation in relations],
    }


def measure_raw_text(corpora, model_directory, directory, int8, copy_count):
    bertre.tune_process(for_prediction=True)
    Path(directory, "input.jsonl").write_text(Path(directory, "abstracts.jsonl").read_text() * copy_count)
    predictor = bertre.Predictor(bertre.export_model(model_directory, int8=True) if int8 else model_directory)
    list(predictor.predict([{"text": document.text} for document in load_abstracts(corpora)[:8]]))
    seconds = measure_file_prediction(predictor, directory)
    peak_mb = get_peak_mb()
    documents, processor = list(bertre.read_documents(f"{directory}/output.jsonl")), predictor.model.processor
    candidates = [
        find_candidates(replace(item, relations=None), processor.schema, processor.protocol) for item in documents
    ]
    encodings = [*processor.create_entity_feature_builder().encode_documents(documents), *processor.encode(candidates)]
    return {
        "seconds": seconds,
        "peak_mb": peak_mb,
        "document_count": len(documents),
        "entity_count": sum(len(document.entities) for document in documents),
        "relation_count": sum(len(document.relations) for document in documents),
        "flops": None if int8 else count_flops(predictor.model, encodings),
    }


def measure_gpu(corpora, encoder):
    """Run the cases above on larger inputs, to amortize launch costs. Return {} without a GPU."""
    if get_device() == "cpu":
        return {}
    results = {f"baseline, {task}": measure_baseline(corpora, encoder, task, 60) for task in ("train", "predict")}
    results["segmcnn, train"] = measure_training(corpora, encoder, "segmcnn", 1600)
    for architecture in ("segmcnn", "one-pass"):
        results[f"{architecture}, file to file"] = measure_corpus_run(corpora, encoder, architecture, 1412)
    peak_flops = measure_peak_flops(corpora, 65_536)["float"]
    return {"peak_flops": peak_flops, "results": results} | measure_interfaces(corpora, encoder)


def measure_reading(corpora, relative_path):
    path = Path(corpora, relative_path)
    schema, protocol = define_task(list(islice(bertre.read_documents(path), 500)))
    if not schema.scored_labels:  # PubTator and BioC have no mention-level labels, so every pair is a candidate.
        schema = bertre.Schema(["related"], "no_relation")
    document_count, character_count, start = 0, 0, time.perf_counter()
    for document in bertre.read_documents(path):
        find_candidates(document, schema, protocol)
        document_count += 1
        character_count += len(document.text)
    seconds = time.perf_counter() - start
    return {"rate": document_count / seconds, "character_rate": character_count / seconds}


def write_scaling_inputs(corpora, encoder, directory, copy_count):
    """Write `copy_count` copies of ChemProt, and a model with one encoder layer."""
    documents = list(bertre.read_documents(Path(corpora, "chemprot-original")))
    write_copies(documents, copy_count, directory)
    model = build_model(encoder, "one-pass", documents, "chemprot", encoder_options={"num_hidden_layers": 1})
    model.save_pretrained(f"{directory}/model")
    return {"document_count": copy_count * len(documents)}


def measure_workers(corpora, encoder, worker_count):
    """Run three copies of ChemProt through a random encoder with one layer of width 32, on a core for each worker."""
    import torch
    import transformers

    bertre.tune_process(for_prediction=True)
    torch.set_num_threads(1)
    documents = list(bertre.read_documents(Path(corpora, "chemprot-original")))
    with TemporaryDirectory() as directory:
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
        transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(f"{directory}/encoder")
        transformers.AutoTokenizer.from_pretrained(encoder).save_pretrained(f"{directory}/encoder")
        predictor = bertre.Predictor(build_model(f"{directory}/encoder", "one-pass", documents[:300], "chemprot"))
        list(predictor.predict(documents[:4]))
        write_copies(documents, 3, directory)
        return {"rate": 3 * len(documents) / measure_file_prediction(predictor, directory, num_workers=worker_count)}


def write_copies(documents, copy_count, directory):
    copies = (replace(document, id=f"{document.id}-{index}") for index in range(copy_count) for document in documents)
    bertre.write_documents(copies, f"{directory}/input.jsonl")


def measure_scaling(corpora, directory):
    bertre.tune_process(for_prediction=True)
    return {"seconds": measure_file_prediction(bertre.Predictor(f"{directory}/model"), directory)}


if __name__ == "__main__":
    result = globals()[sys.argv[1]](*json.loads(sys.argv[2]))
    print(json.dumps({"peak_mb": get_peak_mb()} | result))
