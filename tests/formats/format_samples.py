"""One document in every format, and helpers that write and read sample files."""

import gzip
import json

from bertre import ReadOptions, read_documents

TEXT = "Café inhibits COX 1"
TOKENS = TEXT.split()
ENTITIES = [{"id": "a", "start": 0, "end": 4}, {"id": "b", "start": 14, "end": 19}]
NATIVE = {"text": TEXT, "entities": ENTITIES, "relations": [{"head": "a", "tail": "b", "label": "R"}]}
MARKED = "<e1>Café</e1> inhibits <e2>COX 1</e2>"
BIOC_XML = f"""<?xml version="1.0" encoding="UTF-8"?>
<collection><document><id>1</id><passage><offset>0</offset><text>{TEXT}</text>
<annotation id="a"><location offset="0" length="4"/><text>Café</text></annotation>
<annotation id="b"><location offset="15" length="5"/><text>COX 1</text></annotation></passage>
<relation><infon key="type">R</infon><node refid="b" role="Arg2"/><node refid="a" role="Arg1"/></relation>
</document></collection>
"""
TACRED = {"token": TOKENS, "subj_start": 0, "subj_end": 0, "obj_start": 2, "obj_end": 3, "relation": "R"}


def dump_line(record):
    return json.dumps(record, ensure_ascii=False) + "\n"


def dump_opennre(key, units, head, tail):
    return dump_line(
        {key: units, "h": {"name": "café", "pos": head}, "t": {"name": "COX 1", "pos": tail}, "relation": "R"}
    )


SAMPLES = {
    "native": {"a.jsonl": dump_line(NATIVE)},
    "native, indented": {"a.json": json.dumps(NATIVE, indent=2)},
    "marked": {"a.jsonl": dump_line({"Text": MARKED, "LABEL": "R"})},
    "brackets": {"a.txt": dump_line({"text": "<< Café >> inhibits [[ COX 1 ]]", "label": "R"})},
    "csv": {"a.csv": f"text,label\n{MARKED},R\n"},
    "csv from a spreadsheet": {"a.csv": f'sep=;\nMy data;\n;\n Label ;TEXT;\n\nR ;"{MARKED}";\n;;\n'},
    "tsv": {"a.tsv": f"id\tsentence\trelation\n7\t{MARKED}\tR\n"},
    "semeval": {"a.TXT": f'1\t"{MARKED}"\nR\nComment: "quoted"\n\n'},
    "brat": {"a.txt": TEXT, "a.ann": "R1\tR Arg1:T1 Arg2:T2\t\nT1\tD 0 4\tCafé \nT2\tG 14 19\tCOX 1\n"},
    "biocreative": {
        "x_abstracts.tsv": "1\tCafé inhibits\tCOX 1\n",
        "x_entities.tsv": "1\tT1\tD\t0\t4\tCafé\n1\tT2\tG\t14\t19\tCOX 1\n",
        "x_relations.tsv": "1\tR\tArg1:T1\tArg2:T2\n",
    },
    "biocreative, from a spreadsheet": {
        "x_abstracts.tsv": 'My export\t\t\npmid\ttitle\tabstract\n"1"\t"Café inhibits"\t"COX 1"\n',
        "x_entities.tsv": '"1"\t"T1"\t"D"\t"0"\t"4"\t"Café"\n1\tT2\tG\t14\t19\tCOX 1\n\t\t\t\n',
        "x_relations.tsv": '"1"\t"R"\t"Arg1:T1"\t"Arg2:T2"\n',
    },
    "bioc, with byte offsets": {"a.xml": BIOC_XML},
    "dygie": {
        "a.json": dump_line(
            {
                "sentences": [TOKENS[:2], TOKENS[2:]],
                "ner": [[[0, 0, "D"]], [[2, 3, "G"]]],
                "relations": [[[0, 0, 2, 3, "R"]], []],
            }
        )
    },
    "tacred": {"a.json": dump_line([TACRED])},
    "opennre": {"a.txt": dump_opennre("token", TOKENS, [0, 1], [2, 4])},
    "opennre, inclusive": {"a.txt": dump_opennre("token", TOKENS, [0, 0], [2, 3])},
    "opennre, text": {"a.txt": dump_opennre("text", TEXT, [0, 4], [14, 19])},
    "tacred, from the Hub": {
        "a.jsonl": dump_line(TACRED | {"subj_end": 1, "obj_end": 4, "stanford_head": [1, -1, 1, 2]})
    },
    "bionlp": {"a.txt": TEXT, "a.a1": "T1\tD 0 4\tCafé\n", "a.a2": "T2\tG 14 19\tCOX 1\nR1\tR Arg1:T1 Arg2:T2\n"},
    "webanno": {
        "a.tsv": f"#FORMAT=WebAnno TSV 3.3\n#T_SP=my.E|value\n#T_RL=my.R|value|BT_my.E\n\n\n#Text={TEXT}\n"
        "1-1\t0-4\tCafé\tD\t_\t_\n1-2\t5-13\tinhibits\t_\t_\t_\n1-3\t14-17\tCOX\tG[1]\tR\t1-1[0_1]\n1-4\t18-19\t1\tG[1]\t_\t_\n"
    },
}
STORAGE_VARIANTS = {
    "plain": lambda name, text: (name, text.encode()),
    "windows": lambda name, text: (name, text.replace("\n", "\r\n").encode("utf-8-sig")),
    "gzip": lambda name, text: (f"{name}.gz", gzip.compress(text.encode())),
}


def write_files(directory, files, storage="plain"):
    for name, content in (STORAGE_VARIANTS[storage](*item) for item in files.items()):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def read_files(directory, files, storage="plain", **options):
    return list(read_documents(write_files(directory, files, storage), ReadOptions(**options)))


def read_with_rejects(source):
    """Return the valid documents and the errors."""
    errors = []
    return list(read_documents(source, ReadOptions(on_error=errors.append))), errors
