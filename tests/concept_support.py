"""Builders of documents with concept relations."""

import random
from dataclasses import replace

from support import DRUGS, GENES, VERBS, build_document

from bertre import ConceptRelation


def build_concept_document(markup, relations=None, id="d1"):
    """Parse `"{aspirin|CHEMICAL|D1} binds {cox1|GENE|5742}"` with relations `[("D1", "5742", "BINDS")]`."""
    document = build_document(markup, id=id)
    for entity in document.entities:
        entity.type, _, entity.concept = entity.type.partition("|")
    concept_relations = [ConceptRelation(*relation) for relation in relations or ()]
    return replace(document, concept_relations=concept_relations, concept_level=relations is not None)


def build_concept_documents(count, seed=0):
    """One sentence of each document states a relation. The others mention the same concepts."""
    generator, documents = random.Random(seed), []
    for number in range(count):
        drug, gene, verb = (generator.choice(list(words)) for words in (DRUGS, GENES, VERBS))
        head, tail = f"{{{drug}|CHEMICAL|{drug.upper()}}}", f"{{{gene}|GENE|{gene.upper()}}}"
        sentences = [f"{head} {verb} {tail}.", f"word {head} word.", f"word {tail}" + " word" * (number % 3) + "."]
        generator.shuffle(sentences)
        relations = [(drug.upper(), gene.upper(), VERBS[verb])] if VERBS[verb] else []
        documents.append(build_concept_document(" ".join(sentences), relations, f"d{number}"))
    return documents
