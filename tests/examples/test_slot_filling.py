import json
import unicodedata
from itertools import product
from pathlib import PurePath

import pytest
import torch
from torch.nn.functional import cross_entropy

from examples.common.errors import ExampleError
from examples.slot_filling.corpus import Sentence, read_corpus
from examples.slot_filling.models import ModelName, Tagger
from examples.slot_filling.spans import best_tags, span_f1
from examples.slot_filling.travel import CONTRAST, travel_corpus
from examples.slot_filling.typed import Splitter
from examples.slot_filling.vocabulary import Vocabulary

WORDS = "play  los clásicos \nadd 東京 to $my$ [list]\n" * 2
TAGS = "O B-playlist I-playlist \nO B-artist O B-owner B-playlist\n" * 2
SENTENCES = [
    Sentence(["play", "los", "clásicos"], ["O", "B-playlist", "I-playlist"]),
    Sentence(
        ["add", "東京", "to", "$my$", "[list]"], ["O", "B-artist", "O", "B-owner", "B-playlist"]
    ),
] * 2


@pytest.fixture
def snips(tmp_path):
    def write(encode=str.encode):
        for split, (name, text) in product(
            ("train", "valid", "test"), (("seq.in", WORDS), ("seq.out", TAGS))
        ):
            (tmp_path / "snips" / split).mkdir(parents=True, exist_ok=True)
            (tmp_path / "snips" / split / name).write_bytes(encode(text))
        return tmp_path / "snips"

    return write


def test_only_recurrent_taggers_tell_arriving_from_leaving(example, tmp_path):
    example("slot_filling --epochs 5 --no-bidirectional --out out")
    tagged = json.loads((tmp_path / "out/metrics.json").read_bytes())["sentences"]
    arrive, leave = (tagged[text] for text in CONTRAST)
    assert arrive["feedforward"] == leave["feedforward"]
    for name in ("rnn", "lstm", "mann"):
        assert arrive[name] == [["destination", "Shenyang"], ["date", "November 2nd"]]
        assert leave[name] == [["departure", "Shenyang"], ["date", "November 2nd"]]
    assert (tmp_path / "out/learning.png").exists()


def test_a_saved_model_tags_a_typed_sentence(example, snips, no_pictures):
    example("slot_filling --model rnn --epochs 20 --batch-size 4 --data", snips())
    typed = PurePath("Play los Clásicos!")  # one argument, spaces and all
    assert "playlist: los Clásicos" in example("slot_filling --evaluate --sentence", typed)
    assert "no words" in example("slot_filling --evaluate --sentence ?", fails=True)
    other = snips(lambda text: text.replace("add", "put").encode())
    assert "other words" in example("slot_filling --evaluate --data", other, fails=True)


@pytest.mark.parametrize(
    ("corpus", "typed", "words"),
    [
        ("rock & roll", "I'd like R&B, at 9:30.", "I d like R & B at 9:30"),
        ("rock & roll r&b", "R&B, D&B & funk", "R&B D&B & funk"),
        ("go", "मुझे पुणे जाना है।", "मुझे पुणे जाना है"),
        ("है ।", "पुणे-मुंबई है।", "पुणे-मुंबई है ।"),
        ("go", "กรุงเทพ சென்னை مُحَمَّد שָׁלוֹם", "กรุงเทพ சென்னை مُحَمَّد שָׁלוֹם"),
        ("go", "\u200fمی\u200cخواهم", "می\u200cخواهم"),
        ("go", "cla\u0301sicos", "clásicos"),
        ("2 + 2 = ? $ ❤️", "3+4 = $5? ❤️ ☀️ !", "3 + 4 = $ 5 ? ❤️"),
        ("c++ u.s. 10% $20 ...", "(C++), U.S., 25% $50...", "C++ U.S. 25% $50 ..."),
        ("i'd 3.5", "I’d pay 4.25 at O'Hare.", "I'd pay 4.25 at O'Hare"),
        ("i’d", "I’d", "I’d"),
        ("john 's - x", "Mary's to-do", "Mary 's to - do"),
    ],
)
def test_typed_text_is_cut_as_the_corpus_is(corpus, typed, words):
    splitter = Splitter(corpus.split())
    assert splitter.split(typed) == words.split()
    assert splitter.split(corpus) == corpus.split()


def test_a_typed_sentence_of_the_corpus_gets_its_slots(example, snips, no_pictures):
    data = snips(lambda text: text.replace("東京", "पुणे").encode())
    typed = PurePath("add पुणे to $my$ [list]")
    flags = "slot_filling --model rnn --epochs 20 --batch-size 4 --data"
    output = example(flags, data, "--sentence", typed)
    assert "artist: पुणे, owner: $my$, playlist: [list]" in output


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").strip().encode(),
        lambda text: f"\n{text}\n \n".encode(),
        lambda text: unicodedata.normalize("NFD", text).encode(),
        lambda text: b"".join(line.encode("utf-8-sig") for line in text.splitlines(True)),
        lambda text: text.replace("\n", "\0\n").encode(),
        lambda text: f"\x1b[32m{text}\x1b[0m".encode(),
    ],
    ids=[
        "clean",
        "windows",
        "tabs",
        "blank lines",
        "decomposed accents",
        "joined",
        "NUL",
        "colours",
    ],
)
def test_files_as_people_save_them(snips, encode):
    assert read_corpus(snips(encode)).test == SENTENCES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "seq.out is missing"),
        (TAGS.encode("utf-16"), "seq.out is not UTF-8"),
        (b"O O O\n", "seq.out ends after 1 sentences"),
        (b"O O O\n\nO O\n", "seq.in line 2 has 5 words, but .*seq.out line 3 has 2 tags"),
        (b"O O playlist\n", "seq.out line 1: .* got 'playlist'"),
    ],
)
def test_a_missing_or_damaged_file_is_named(snips, content, message):
    path = snips() / "valid/seq.out"
    path.unlink()
    if content:
        path.write_bytes(content)
    with pytest.raises(ExampleError, match=f"valid.{message}"):
        read_corpus(path.parents[1])


def test_no_generated_sentence_is_in_two_splits():
    texts = [*CONTRAST, *(" ".join(x.words) for split in travel_corpus() for x in split)]
    assert len(set(texts)) == len(texts)


def test_span_f1_needs_the_slot_and_both_ends():
    expected = [["B-a", "I-a", "B-a", "O", "B-b"], ["B-b", "I-b"]]
    predicted = [["I-a", "I-a", "B-b", "O", "B-b"], ["B-b", "B-b"]]
    assert span_f1(predicted, expected) == pytest.approx(100 * 2 * 2 / (5 + 4))


def test_best_tags_are_the_best_well_formed_ones():
    torch.manual_seed(0)
    names = ["B-a", "B-b", "I-a", "I-b", "O"]
    logits, lengths = torch.randn(4, 8, 5), torch.tensor([1, 2, 3, 4] * 2)
    for row, tags in enumerate(best_tags(logits, lengths, names)):
        scores = {
            path: sum(logits[t, row, names.index(tag)] for t, tag in enumerate(path))
            for path in product(names, repeat=int(lengths[row]))
            if all(b[0] != "I" or a[2:] == b[2:] for a, b in zip(("O", *path), path, strict=False))
        }
        assert tuple(tags) == max(scores, key=scores.get)


@pytest.mark.parametrize("name", [ModelName.RNN, ModelName.MANN])
def test_a_bidirectional_tagger_sees_later_words_and_no_padding(name):
    torch.manual_seed(0)
    vocabulary = Vocabulary(SENTENCES)
    model = Tagger(name, vocabulary, 2, "auto").eval()
    short, long = SENTENCES[0].words, SENTENCES[1].words
    alone = model(*vocabulary.number_words([short]))
    padded = model(*vocabulary.number_words([short, long, [*short[:2], "add"]]))
    torch.testing.assert_close(padded[:3, 0], alone[:, 0])
    assert not torch.allclose(padded[0, 2], alone[0, 0])


@pytest.mark.parametrize("directions", [1, 2])
def test_a_tagger_learns_the_same_without_lengths_as_on_a_gpu(directions):
    torch.manual_seed(0)
    sentences = travel_corpus().training[:16]
    vocabulary = Vocabulary(sentences)
    model = Tagger("mann", vocabulary, directions, "auto").eval()
    words, lengths = vocabulary.number_words([sentence.words for sentence in sentences])
    tags = vocabulary.number_tags([sentence.tags for sentence in sentences])
    assert lengths.min() < lengths.max()

    class OnCard(torch.Tensor):
        is_cpu = False
        __torch_function__ = torch._C._disabled_torch_function_impl

    def gradients(lengths):
        loss = cross_entropy(model(words, lengths).flatten(0, 1), tags.flatten())
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    given = []
    model.network.register_forward_pre_hook(
        lambda _, x, masks: given.extend(masks), with_kwargs=True
    )
    on_card, on_cpu = gradients(lengths.as_subclass(OnCard)), gradients(lengths)
    assert given == ["reset", "lengths"]
    torch.testing.assert_close(on_card, on_cpu, rtol=1e-4, atol=1e-7)
