"""One tiny model for every backend, and what transformers says that it writes."""

import json
import random
import threading
from functools import cache
from itertools import islice
from pathlib import Path

from tests.support.stand_ins import CONTEXT
from tests.support.tiny_models import END, PAD, START, tiny_llama

BUDGET = 24
END_ID, START_ID, PAD_ID, MARK_ID = range(4)
MARK = "<mark>"
"""A special token that is no end token, as StarCoder2's <file_sep> is."""
TEMPLATE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}[assistant]"
OLLAMA_TEMPLATE = "{{ range .Messages }}[{{ .Role }}] {{ .Content }}\n{{ end }}[assistant]"
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add two numbers."}]


def build(path):
    """Save the model in `path`, and transformers' answers beside it in expected.json."""
    ids = {"eos_token_id": END_ID, "pad_token_id": PAD_ID}
    tiny_llama(path, tokenizer=_ascii_tokenizer(), max_position_embeddings=CONTEXT, **ids)
    oracle = Writer(path)
    greedy = cache(lambda n: oracle.greedy(f"def f{n}({'x, ' * (n % 7)}):\n"))

    def whose_first_special_token_is(token):
        for run in map(greedy, range(500)):
            first = next((id for id in run["ids"] if id <= MARK_ID), None)
            if first == token and run["ids"][0] != token:
                yield run

    plain = list(islice(whose_first_special_token_is(None), 4))
    expected = {
        "plain": plain,
        "ending": next(whose_first_special_token_is(END_ID)),
        "marked": next(whose_first_special_token_is(MARK_ID)),
        "penalised": oracle.greedy(plain[0]["prompt"], 8, repetition_penalty=3.0),
        "chat": oracle.greedy(CHAT, 6),
        "top_k": oracle.candidates(plain[0]["prompt"], temperature=5.0, top_k=3),
        "top_p": oracle.candidates(plain[0]["prompt"], temperature=3.0, top_p=0.2),
        "min_p": oracle.candidates(plain[0]["prompt"], temperature=3.0, min_p=0.5),
    }
    Path(path, "expected.json").write_text(json.dumps(expected))


def _ascii_tokenizer():
    """Random bytes would not be UTF-8, which each server mends in its own way."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    pieces = [END, START, PAD, MARK, "Ġ", "Ċ", *map(chr, range(33, 127)), "de", "def"]
    ids = {piece: i for i, piece in enumerate(pieces)}
    core = Tokenizer(models.BPE(ids, [("d", "e"), ("de", "f")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    named = {"bos_token": START, "eos_token": END, "pad_token": PAD}
    return PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=TEMPLATE, extra_special_tokens=[MARK], **named
    )


class Writer:
    """The model in transformers' hands: the tests' oracle, and the engine of the stand-ins."""

    def __init__(self, path):
        from transformers import AutoModelForCausalLM, AutoTokenizer

        self.tokenizer = AutoTokenizer.from_pretrained(path)
        self._model = AutoModelForCausalLM.from_pretrained(path).requires_grad_(False)
        self._logits = cache(lambda tokens: self._model(_tensor(tokens)).logits[:, -1])
        self._lock = threading.Lock()

    def encode(self, prompt):
        with self._lock:
            if not isinstance(prompt, str):
                prompt = self.tokenizer.apply_chat_template(prompt, tokenize=False)
            return self.tokenizer.encode(prompt)

    def decode(self, tokens, skip_special_tokens=False):
        return self.tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens)

    def greedy(self, prompt, budget=BUDGET, **settings):
        start = self.encode(prompt)
        made = self._model.generate(_tensor(start), max_new_tokens=budget, **settings)
        ids = made[0, len(start) :].tolist()
        pieces = [self.decode([token]) for token in ids]
        told = {"ids": ids, "pieces": pieces, "text": self.decode(ids, True)}
        return {"prompt": prompt, "prompt_tokens": len(start), **told}

    def candidates(self, prompt, **sampling):
        """The texts that the first token can have."""
        scores = self._scores(tuple(self.encode(prompt)), **sampling)
        return [self.decode([token], True) for token in scores.isfinite().nonzero()[:, 0].tolist()]

    def write(self, prompt, seed=None, **sampling):
        draws, tokens = random.Random(seed), tuple(prompt)
        while True:
            scores = self._scores(tokens, **sampling)
            if sampling["temperature"]:
                [token] = draws.choices(range(len(scores)), scores.softmax(0).tolist())
            else:
                token = int(scores.argmax())
            if token == END_ID:
                return
            tokens += (token,)
            yield token

    def _scores(self, tokens, temperature, top_k=0, top_p=1.0, min_p=0.0, repetition_penalty=1.0):
        import transformers as t

        steps = [t.RepetitionPenaltyLogitsProcessor(float(repetition_penalty))]
        if temperature:
            steps.append(t.TemperatureLogitsWarper(float(temperature)))
            steps += [t.TopKLogitsWarper(top_k)] if top_k > 0 else []
            steps += [t.TopPLogitsWarper(top_p), t.MinPLogitsWarper(min_p)]
        with self._lock:
            return t.LogitsProcessorList(steps)(_tensor(tokens), self._logits(tokens))[0]


def _tensor(tokens):
    import torch

    return torch.tensor([tokens])
