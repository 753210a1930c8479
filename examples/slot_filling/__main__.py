"""`python -m examples.slot_filling`: tag each word of a request with the slot that it fills."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from typer import Option

from examples.common.command import BATCH_SIZE, LEARNING_RATE, Seed, command, data_option
from examples.common.devices import to_device
from examples.common.errors import ExampleError
from examples.common.plots import learning_curves
from examples.common.run import Run
from examples.common.training import Recipe, train
from examples.slot_filling.corpus import Corpus, Sentence, read_corpus
from examples.slot_filling.models import ModelName, Tagger
from examples.slot_filling.spans import span_f1, spans
from examples.slot_filling.travel import CONTRAST, travel_corpus
from examples.slot_filling.typed import Splitter
from examples.slot_filling.vocabulary import Vocabulary

BATCHES_SORTED_TOGETHER = 8


@dataclass
class Settings:
    data: Annotated[
        Path | None,
        data_option(
            "SNIPS: a folder with train, valid and test, each with seq.in and seq.out.",
            otherwise="generated travel requests",
        ),
    ] = field(default=None, compare=False)
    model: Annotated[
        list[ModelName] | None, Option(help="Which to train. Repeatable.", show_default="all")
    ] = field(default=None, compare=False)
    bidirectional: Annotated[bool, Option(help="Read each sentence both ways.")] = True
    epochs: Annotated[int, Option(min=1, help="Passes over the training sentences.")] = 8
    batch_size: Annotated[int, BATCH_SIZE] = 64
    learning_rate: Annotated[float, LEARNING_RATE] = 5e-3
    seed: Seed = 0
    sentence: Annotated[
        list[str] | None, Option(help="Tag this too; with --evaluate, at once. Repeatable.")
    ] = field(default=None, compare=False)


def split_typed(texts: Sequence[str], corpus: Corpus) -> dict[str, list[str]]:
    splitter = Splitter({word for part in corpus for sentence in part for word in sentence.words})
    typed = {text: splitter.split(text) for text in texts}
    for text, words in typed.items():
        if not words:
            raise ExampleError(f"--sentence {text!r} has no words.")
    return typed


def f1_of(model: Tagger, sentences: list[Sentence]) -> float:
    predicted = model.tag([sentence.words for sentence in sentences])
    return span_f1(predicted, [sentence.tags for sentence in sentences])


def slots_in(model: Tagger, words: list[str]) -> list[tuple[str, str]]:
    return [(slot, " ".join(words[a:b])) for slot, a, b in spans(model.tag([words])[0])]


def main(settings: Settings, run: Run) -> None:
    """Train feedforward, vanilla RNN, LSTM and memory taggers, and compare their span F1."""
    corpus = read_corpus(Path(settings.data)) if settings.data else travel_corpus()
    typed = split_typed(settings.sentence or ([] if settings.data else CONTRAST), corpus)
    vocabulary = Vocabulary(corpus.training)
    words, lengths = vocabulary.number_words([sentence.words for sentence in corpus.training])
    tags = vocabulary.number_tags([sentence.tags for sentence in corpus.training])

    def losses(network: Callable[..., Any], rows: int, progress: float) -> Iterator[Tensor]:
        while True:
            # Sentences of like length go together, so that little of a batch is padding.
            drawn = torch.randint(len(lengths), (BATCHES_SORTED_TOGETHER * rows,))
            batches = drawn[lengths[drawn].argsort(stable=True)].view(-1, rows)
            for batch in batches[torch.randperm(len(batches))]:
                steps = int(lengths[batch].max())
                parts = words[:steps, batch], lengths[batch], tags[:steps, batch]
                *inputs, target = (to_device(part, run.device) for part in parts)
                yield cross_entropy(network(*inputs).flatten(0, 1), target.flatten())

    def validate(model: Tagger) -> float:
        return 100 - f1_of(model, corpus.validation)

    recipe = Recipe(settings.epochs * len(lengths), settings.batch_size, settings.learning_rate)
    models, histories = {}, {}
    for name in map(str, settings.model or ModelName):
        torch.manual_seed(settings.seed)
        directions = 2 if settings.bidirectional and name != ModelName.FEEDFORWARD else 1
        models[name] = model = Tagger(name, vocabulary, directions, run.options.backend)
        histories[name] = train(run, name, model, recipe, losses, partial(validate, model))

    f1 = {name: f1_of(model, corpus.test) for name, model in models.items()}
    run.say("Span F1 on the test sentences, %")
    for name, value in f1.items():
        run.say(f"  {name:12} {value:5.1f}")
    tagged = {
        text: {name: slots_in(model, sentence) for name, model in models.items()}
        for text, sentence in typed.items()
    }
    for text, answers in tagged.items():
        run.say(text)
        for name, slots in answers.items():
            filled = ", ".join(f"{slot}: {value}" for slot, value in slots)
            run.say(f"  {name:12} {filled or 'no slots'}")
    run.report(
        {"span_f1": f1, "sentences": tagged, "history": histories},
        learning=learning_curves(histories, "100 − span F1", "linear"),
    )


app = command("slot_filling", Settings, main)

if __name__ == "__main__":
    app()
