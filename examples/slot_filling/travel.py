"""Generated travel requests, in which only the verb tells which slot the city fills."""

import random
from itertools import product

from examples.slot_filling.corpus import Corpus, Sentence

CONTRAST = ("arrive Shenyang on November 2nd", "leave Shenyang on November 2nd")

OPENINGS = ("", "please", "I want to", "we would like to")
VERBS = {
    "arrive": "destination",
    "reach": "destination",
    "leave": "departure",
    "depart": "departure",
}
CITIES = ("Shenyang", "Taipei", "Boston", "Lagos", "Lima", "Oslo")
MONTHS = ("March", "July", "November")
DAYS = ("1st", "2nd", "15th", "30th")


def travel_corpus() -> Corpus:
    """The sentences of `CONTRAST` are in no split."""
    sentences = [
        Sentence(
            [*opening.split(), verb, city, "on", month, day],
            [*["O"] * len(opening.split()), "O", f"B-{VERBS[verb]}", "O", "B-date", "I-date"],
        )
        for opening, verb, city, month, day in product(OPENINGS, VERBS, CITIES, MONTHS, DAYS)
    ]
    sentences = [sentence for sentence in sentences if " ".join(sentence.words) not in CONTRAST]
    random.Random(0).shuffle(sentences)
    return Corpus(sentences[200:], sentences[:100], sentences[100:200])
