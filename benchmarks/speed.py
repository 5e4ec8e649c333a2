"""Measure bertre's speed on real data, and print one Markdown table for each section. Run it on an idle machine.

    python benchmarks/speed.py --corpora DIR [--only SECTION...] [--flair_python PATH]

docs/development.md describes the layout of DIR. Each case runs in a new process, after a warm-up, and reports the peak
memory of that process. Weights do not affect speed, so heads are untrained, unless a section uses ./runs.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pages import format_markdown_table
from rows import ARCHITECTURES, BERT_BASE, MINILM, RUNS_DIRECTORY

BENCHMARKS_DIRECTORY = Path(__file__).parent
DEV_PATHS_BY_RUN = {
    "conll04_one-pass_roberta_raw-text_seed1": "conll04/conll04_dev.json",
    "conll04_one-pass_minilm_raw-text_seed1": "conll04/conll04_dev.json",
    "scierc_one-pass_minilm_raw-text_seed1": "scierc-dygie/dev.json",
    "chemprot-13_segmcnn_bert_seed2": "chemprot-scibert/dev.txt",
    "chemprot_one-pass_bert_seed1": "chemprot-original/chemprot_development",
    "chemprot_entity-start_minilm_dev_seed1": "chemprot-original/chemprot_development",
    "chemprot_one-pass_minilm_seed1": "chemprot-original/chemprot_development",
}
RAW_TEXT_RUN = "scierc_one-pass_minilm_raw-text_seed1"
CORPUS_PATHS_BY_FORMAT = {
    "brat": "brat-ddi2013/DDICorpusBrat",
    "WebAnno": "webanno-pcmsp",
    "BioCreative": "chemprot-original",
    "PubTator": "biored/Dev.PubTator",
    "BioC XML": "biored/Dev.BioC.XML",
    "BioC JSON": "biored/Dev.BioC.JSON",
    "DyGIE": "scierc-dygie",
    "TACRED": "tacred-sample",
    "OpenNRE": "opennre-jsonl",
    "marked JSON Lines": "chemprot-scibert",
    "SemEval": "semeval2010-task8/SemEval2010_task8_training/TRAIN_FILE.TXT",
}


def run_case(options, function_name, *arguments, use_gpu=False):
    """Run a function of cases.py in a new process, and return its result."""
    encoded_arguments = json.dumps([options.corpora, *arguments])
    return run_script(sys.executable, "cases.py", function_name, encoded_arguments, use_gpu=use_gpu)


def run_script(interpreter, script_name, *argv, use_gpu=False):
    """Return the JSON value on the last line of the script's output."""
    environment = os.environ | ({} if use_gpu else {"CUDA_VISIBLE_DEVICES": ""})
    command = [interpreter, BENCHMARKS_DIRECTORY / script_name, *argv]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if process.returncode:
        sys.exit(process.stderr)
    return json.loads(process.stdout.splitlines()[-1])


def format_utilization(result, peak_flops, *, is_training=False):
    """A backward pass costs two forward passes."""
    flops = (3 if is_training else 1) * result["rate"] * result["flops_per_pair"]
    return f"{flops / peak_flops:.0%} of {peak_flops / 1e9:,.0f} GFLOP/s"


def benchmark_pairs(options):
    """bert-base and segmcnn on ChemProt-13"""
    yield "", "baseline pairs/s", "bertre pairs/s", "speedup", "utilization", "peak MB"
    peak_flops = run_case(options, "measure_peak_flops")["float"]
    for task, function_name, count in (("train", "measure_training", 640), ("predict", "measure_prediction", 1200)):
        baseline_rate = run_case(options, "measure_baseline", BERT_BASE, task)["rate"]
        result = run_case(options, function_name, BERT_BASE, "segmcnn", count)
        figures = (f"{value:.1f}" for value in (baseline_rate, result["rate"], result["rate"] / baseline_rate))
        yield task, *figures, format_utilization(result, peak_flops, is_training=task == "train"), result["peak_mb"]


def benchmark_abstracts(options):
    """bert-base on ChemProt's dev abstracts, from input file to output file"""
    rates = {"baseline": run_case(options, "measure_baseline", BERT_BASE, "predict")["rate"]}
    if options.flair_python:
        with TemporaryDirectory() as directory:
            run_case(options, "write_flair_sentences", f"{directory}/sentences.json")
            rates |= run_script(options.flair_python, "flair_peer.py", BERT_BASE, f"{directory}/sentences.json")
    references = [name for name in ("baseline", "Flair RelationExtractor") if name in rates]

    def format_rate(rate):
        return f"{rate:.1f}", *(f"{rate / rates[name]:.1f}" for name in references)

    peak_flops = run_case(options, "measure_peak_flops", 2048, True)
    yield "", "pairs/s", *(f"speedup over {name}" for name in references), "utilization", "peak MB"
    for name, rate in rates.items():
        yield name, *format_rate(rate), "", ""
    for architecture, document_count in (("segmcnn", 60), ("one-pass", 612)):
        for precision in ("float", "int8"):
            int8 = precision == "int8"
            result = run_case(options, "measure_corpus_run", BERT_BASE, architecture, document_count, int8)
            utilization = format_utilization(result, peak_flops[precision])
            yield f"{architecture}, {precision}", *format_rate(result["rate"]), utilization, result["peak_mb"]


def benchmark_raw_text(options):
    """all-MiniLM-L6-v2 on SciERC's abstracts, from raw text, with the model that reproduce.py has saved in ./runs"""
    yield "", "abstracts/s", "entities", "relations", "utilization", "peak MB"
    directory = RUNS_DIRECTORY / "raw-text-peers"
    directory.mkdir(parents=True, exist_ok=True)
    count = run_case(options, "write_raw_text_inputs", str(directory))["document_count"]

    def format_result(result):
        return (
            f"{result.get('document_count', count) / result['seconds']:.1f}",
            result["entity_count"],
            result["relation_count"],
        )

    if options.flair_python:
        yield "Flair", *format_result(run_script(options.flair_python, "flair_raw_text.py", MINILM, directory)), "", ""
    measure = partial(run_case, options, "measure_raw_text", str(RUNS_DIRECTORY / RAW_TEXT_RUN), str(directory))
    result = measure(False, 1)
    peak_flops = run_case(options, "measure_peak_flops")["float"]
    utilization = f"{result['flops'] / result['seconds'] / peak_flops:.0%} of {peak_flops / 1e9:,.0f} GFLOP/s"
    yield "bertre", *format_result(result), utilization, result["peak_mb"]
    yield "bertre, int8", *format_result(measure(True, 1)), "", ""
    result = measure(False, 10)
    yield "bertre, ten times the input", *format_result(result), "", result["peak_mb"]


def benchmark_trained(options):
    """speed and dev F1 of the models that reproduce.py has saved in ./runs"""
    yield "", "pairs/s", "F1", "int8 pairs/s", "int8 F1"
    for run_name, dev_path in DEV_PATHS_BY_RUN.items():
        if (RUNS_DIRECTORY / run_name / "config.json").exists():
            cells = []
            for int8 in (False, True):
                result = run_case(options, "measure_trained_model", str(RUNS_DIRECTORY / run_name), dev_path, int8)
                cells += [f"{result['rate']:.0f}", f"{100 * result['f1']:.1f}"]
            yield run_name, *cells


def benchmark_architectures(options):
    """pairs per second with all-MiniLM-L6-v2 on ChemProt-13"""
    yield "", "train", "train frozen, cached", "predict", "peak MB"
    for architecture in ARCHITECTURES:
        result = run_case(options, "measure_architecture", MINILM, architecture)
        yield architecture, *(f"{result[name]:.0f}" for name in ("train", "frozen", "predict")), result["peak_mb"]
    result = run_case(options, "measure_prediction", MINILM, "rbert+entity-start", 600)
    yield "ensemble of two", "", "", f"{result['rate']:.0f}", result["peak_mb"]


def benchmark_interfaces(options):
    """one-pass with all-MiniLM-L6-v2, through each interface"""
    yield "", "time"
    yield from run_case(options, "measure_interfaces", MINILM)["timings"].items()
    for argv in (["--help"], ["inspect", BENCHMARKS_DIRECTORY.parent / "examples/demo/test.jsonl"]):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "bertre", *argv], capture_output=True, check=True)
        yield f"bertre {argv[0]}", f"{time.perf_counter() - start:.2f} s"


def benchmark_readers(options):
    """reading and candidate generation, on one core"""
    yield "", "documents/s", "million characters/s", "peak MB"
    for format_name, path in CORPUS_PATHS_BY_FORMAT.items():
        result = run_case(options, "measure_reading", path)
        yield format_name, f"{result['rate']:.0f}", f"{result['character_rate'] / 1e6:.1f}", result["peak_mb"]


def benchmark_scaling(options):
    """copies of ChemProt's abstracts: reading with candidate generation, and prediction with a one-layer encoder"""
    yield "documents", "read documents/s", "peak MB", "predict documents/s", "peak MB"
    for copy_count in (1, 10):
        with TemporaryDirectory() as directory:
            count = run_case(options, "write_scaling_inputs", MINILM, directory, copy_count)["document_count"]
            reading = run_case(options, "measure_reading", f"{directory}/input.jsonl")
            prediction = run_case(options, "measure_scaling", directory)
        prediction_rate = count / prediction["seconds"]
        yield count, f"{reading['rate']:.0f}", reading["peak_mb"], f"{prediction_rate:.0f}", prediction["peak_mb"]


def benchmark_workers(options):
    """ChemProt's abstracts from file to file, with an encoder so small that the code around it dominates"""
    yield "workers", "abstracts/s"
    for worker_count in (1, 2):
        yield worker_count, f"{run_case(options, 'measure_workers', MINILM, worker_count)['rate']:.0f}"


def benchmark_inputs(options):
    """words per second from raw text through each interface, with SciERC's text divided into documents of each size"""
    yield "input", "documents", *(interfaces := ("Predictor", "pipeline", "CLI", "server"))
    with TemporaryDirectory() as directory:
        counts = run_case(options, "write_sized_inputs", directory)
        for name, document_count in counts["documents"].items():
            seconds = run_script(
                sys.executable, "interfaces.py", RUNS_DIRECTORY / RAW_TEXT_RUN, f"{directory}/{name}.jsonl"
            )
            yield name, document_count, *(f"{counts['words'] / seconds[item]:,.0f}" for item in interfaces)


def benchmark_gpu(options):
    """bert-base on a GPU, if there is one"""
    yield "", "result", "speedup", "utilization"
    if "results" not in (output := run_case(options, "measure_gpu", BERT_BASE, use_gpu=True)):
        return
    for name, result in output["results"].items():
        is_training = "train" in name
        speedup = result["rate"] / output["results"]["baseline, train" if is_training else "baseline, predict"]["rate"]
        utilization = ""
        if "flops_per_pair" in result:
            utilization = format_utilization(result, output["peak_flops"], is_training=is_training)
        yield name, f"{result['rate']:.0f} pairs/s", f"{speedup:.1f}", utilization
    yield from ((name, timing, "", "") for name, timing in output["timings"].items())


SECTIONS = {
    "pairs": benchmark_pairs,
    "abstracts": benchmark_abstracts,
    "raw-text": benchmark_raw_text,
    "trained": benchmark_trained,
    "zoo": benchmark_architectures,
    "interfaces": benchmark_interfaces,
    "readers": benchmark_readers,
    "scaling": benchmark_scaling,
    "workers": benchmark_workers,
    "inputs": benchmark_inputs,
    "gpu": benchmark_gpu,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--corpora", required=True)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--flair_python", help="the interpreter of an environment that has Flair 0.15")
    options = parser.parse_args()
    for name in options.only:
        print(f"{name}: {SECTIONS[name].__doc__}\n\n{format_markdown_table(*SECTIONS[name](options))}", flush=True)


if __name__ == "__main__":
    main()
