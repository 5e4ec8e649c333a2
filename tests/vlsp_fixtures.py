"""Invented, model-labelled Vietnamese documents in the layout of VLSP 2020. Run it to write them to a directory."""

import random
import sys
from itertools import combinations
from pathlib import Path

NAMES = {
    "PERSON": ["Nguyễn Văn Nam", "Trần Thị Lan", "Lê Hoà", "Phạm Minh Thuỷ", "Võ Quang", "Đỗ Thu Hà", "Bùi Đức Anh"],
    "ORGANIZATION": ["Công ty Sao Mai", "Đại học Sông Hàn", "Ngân hàng An Phú", "Viện Lúa Xanh", "Báo Ngày Mới"],
    "LOCATION": ["Hà Nội", "Đà Nẵng", "Cần Thơ", "Nghệ An", "TP. HCM", "Hải Phòng", "Quảng Nam"],
}
TEMPLATES = [
    ("Ông PERSON đang sống tại LOCATION .", [(0, 1, "LOCATED")]),
    ("ORGANIZATION đặt trụ sở ở LOCATION .", [(0, 1, "LOCATED")]),
    ("Bà PERSON là giám đốc của ORGANIZATION .", [(0, 1, "AFFILIATION")]),
    ("ORGANIZATION vừa tuyển PERSON , người đang ở LOCATION .", [(1, 0, "AFFILIATION"), (1, 2, "LOCATED")]),
    ("ORGANIZATION là đơn vị trực thuộc ORGANIZATION .", [(0, 1, "PART – WHOLE")]),
    ("Chị PERSON là em gái của PERSON .", [(1, 0, "PERSONAL - SOCIAL")]),
    ("Anh PERSON chưa từng gặp PERSON và chưa đến LOCATION .", []),
    ("Hôm qua PERSON đọc một bài báo về ORGANIZATION .", []),
]
HEADER = (
    "#FORMAT=WebAnno TSV 3.2\n#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value\n"
    "#T_RL=webanno.custom.Relation|label|BT_de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity\n\n\n"
)
# A sub-token end, stacked entities, a source that is not its entity's first token, unset values, attached punctuation,
# a no-break space, Ð for Đ, and a relation that breaks the type constraints.
EDGE_CASES = """#Text=Ông Nam(45) và vợ Hoà, sống tại TP. HCM. PGS. TS. Lan dạy ở Ðại\u00a0học Huế.
1-1|0-3|Ông|_|_|_|_|
1-2|4-11|Nam(45)|_|_|_|_|
1-2.1|4-7|Nam|*|PERSON|PERSONAL - SOCIAL|1-5|
1-3|12-14|và|_|_|_|_|
1-4|15-17|vợ|*|*|_|_|
1-5|18-22|Hoà,|*|PERSON|_|_|
1-6|23-27|sống|_|_|_|_|
1-7|28-31|tại|_|_|_|_|
1-8|32-35|TP.|*[1]|LOCATION[1]|_|_|
1-9|36-40|HCM.|*[1]|LOCATION[1]|LOCATED/*|1-2.1/1-5[0_1]|
1-10|41-45|PGS.|_|_|_|_|
1-11|46-49|TS.|_|_|_|_|
1-12|50-53|Lan|*|PERSON|AFFILIATION|1-16[3_0]|
1-13|54-57|dạy|_|_|_|_|
1-14|58-59|ở|_|_|_|_|
1-15|60-67|Ðại\u00a0học|*[2]|ORGANIZATION[2]|AFFILIATION|1-12[0_2]|
1-16|68-72|Huế.|*[2]/*[3]|ORGANIZATION[2]/LOCATION[3]|_|_|
""".replace("|", "\t").replace("/", "|")


def build_tsv(templates, generator):
    tokens, starts, relation_triples = [], [], []
    for template, relations in templates:
        relation_triples += [(len(starts) + head, len(starts) + tail, label) for head, tail, label in relations]
        for word in template.split():
            if word in NAMES:
                starts.append(len(tokens))
                tokens += [
                    [part, f"*[{len(starts)}]", f"{word}[{len(starts)}]"]
                    for part in generator.choice(NAMES[word]).split()
                ]
            elif word in ".,":
                tokens[-1][0] += word
            else:
                tokens.append([word, "_", "_"])
    rows, offset = [], 0
    for index, (form, *entity) in enumerate(tokens):
        incoming = [
            (label, f"1-{starts[h] + 1}[{h + 1}_{t + 1}]") for h, t, label in relation_triples if starts[t] == index
        ]
        cells = ["|".join(column) for column in zip(*incoming, strict=True)] or ["_", "_"]
        rows.append("\t".join([f"1-{index + 1}", f"{offset}-{offset + len(form)}", form, *entity, *cells, ""]))
        offset += len(form) + 1
    return f"{HEADER}#Text={' '.join(token[0] for token in tokens)}\n" + "\n".join(rows) + "\n"


def write_corpus(root):
    generator = random.Random(0)
    dense = " , ".join(["PERSON"] * 21), [(*pair, "PERSONAL - SOCIAL") for pair in combinations(range(21), 2)]
    files = {
        "train/edge_cases": HEADER + EDGE_CASES,
        "train/dense": build_tsv([dense], generator),
        "train/no_layers": "#FORMAT=WebAnno TSV 3.2\n\n\n#Text=Trời mưa.\n1-1\t0-4\tTrời\t\n1-2\t5-9\tmưa.\t\n",
    }
    for split, count in (("train", 24), ("dev", 6), ("test", 6)):
        files |= {f"{split}/{split}{n}": build_tsv(generator.sample(TEMPLATES, 4), generator) for n in range(count)}
    for name, content in files.items():
        (root / f"{name}.conll").mkdir(parents=True)
        (root / f"{name}.conll/CURATION_USER.tsv").write_text(content, encoding="utf-8")
    return root


if __name__ == "__main__":
    write_corpus(Path(sys.argv[1]))
