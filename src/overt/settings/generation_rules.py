"""The rules between generation settings: one small function for each part of a strategy.

Every backend gets a config that has passed all of them.
"""

from overt.settings.layers import show
from overt.settings.resolution import Resolution

SAMPLING_FILTERS = ("top_k", "top_p", "top_h", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
SAMPLING_SETTINGS = ("temperature", *SAMPLING_FILTERS)
BEAM_SETTINGS = ("length_penalty", "early_stopping")
SPECIAL_TOKEN_SETTINGS = ("eos_token_id", "bos_token_id", "pad_token_id", "decoder_start_token_id")


def reconcile(config: Resolution) -> None:
    """Derive the values that follow from others, and note a fault for each contradiction."""
    _lengths(config)
    _choose_strategy(config)
    _greedy(config)
    _sampling(config)
    _beams(config)
    _constraints(config)


def _lengths(config: Resolution) -> None:
    for total, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if config[total] is None or config[new] is None:
            continue
        # On a tie the count of new tokens wins, as in transformers.
        winner, loser = (total, new) if config.rank(total) > config.rank(new) else (new, total)
        config.derive(loser, None, cause=winner, note=f"{winner} sets this limit")
    if config["max_length"] is None and config["max_new_tokens"] is None:
        config.refuse(
            "neither max_new_tokens nor max_length is set, so nothing limits the output",
            ["max_new_tokens"],
            "pass --max_new_tokens 256",
        )
    elif config.rank("max_new_tokens") < 0:
        config.annotate("max_new_tokens", "transformers would stop after 20")
    for low, high in (("min_length", "max_length"), ("min_new_tokens", "max_new_tokens")):
        clash = config[low] and config[high] and config[low] > config[high]
        # A shorter budget on top of a model's minimum is a fair request: the budget wins.
        if clash and config.by_user(low):
            config.refuse(
                f"{low} is {config[low]}, which is above {high}, {config[high]}",
                [low, high],
                f"lower {low} or raise {high}",
            )


def _choose_strategy(config: Resolution) -> None:
    """Choose between greedy decoding and sampling. The setting from the highest layer decides."""
    asking = [
        name
        for name in SAMPLING_SETTINGS
        if config.by_user(name)
        and (config[name] != 0 if name == "temperature" else not config.is_neutral(name))
    ]
    highest = max(asking, key=config.rank, default=None)
    if config["temperature"] == 0:
        _zero_temperature(config, highest)
    elif highest and not config["do_sample"]:
        if config.rank(highest) == config.rank("do_sample"):
            config.refuse(
                f"{highest} is {show(config[highest])}, which needs sampling, "
                "but do_sample is false",
                [highest, "do_sample"],
                f"remove do_sample to sample, or remove {highest} to decode greedily",
            )
        elif config.rank(highest) > config.rank("do_sample"):
            config.derive("do_sample", True, cause=highest, note=f"turned on by {highest}")


def _zero_temperature(config: Resolution, highest: str | None) -> None:
    zero = config.rank("temperature")
    against = highest if highest and config.rank(highest) > zero else None
    if config["do_sample"] and config.by_user("do_sample") and config.rank("do_sample") >= zero:
        against = "do_sample"
    if against:
        config.refuse(
            f"temperature is 0, which means greedy, but {against} is {show(config[against])}",
            ["temperature", against],
            f"pass a temperature above 0, or remove {against}",
        )
    elif config["do_sample"] or config.rank("do_sample") < 0:
        config.derive("do_sample", False, cause="temperature", note="temperature 0 means greedy")


def _greedy(config: Resolution) -> None:
    if config["do_sample"]:
        return
    for name in SAMPLING_SETTINGS:
        config.annotate(name, "do_sample is false", active=False)
    if config["num_beams"] == 1 and config["num_return_sequences"] > 1:
        config.refuse(
            f"num_return_sequences is {config['num_return_sequences']}, "
            "but greedy decoding has only one result",
            ["num_return_sequences", "do_sample"],
            "pass a temperature to sample, or num_beams to search",
        )


def _sampling(config: Resolution) -> None:
    if config["do_sample"] and config.rank("top_k") < 0:
        config.annotate("top_k", "off; transformers would use 50")


def _beams(config: Resolution) -> None:
    beams, wanted = config["num_beams"], config["num_return_sequences"]
    if beams == 1:
        for name in BEAM_SETTINGS:
            config.annotate(name, "num_beams is 1", active=False)
    elif wanted > beams:
        config.refuse(
            f"num_return_sequences is {wanted}, but {beams} beams give at most {beams} results",
            ["num_return_sequences", "num_beams"],
            f"pass --num_beams {wanted}, or ask for fewer",
        )


def _constraints(config: Resolution) -> None:
    empty = {
        "stop_strings": "" in config["stop_strings"],
        "bad_words_ids": () in config["bad_words_ids"],
        "sequence_bias": any(not ids for ids, _ in config["sequence_bias"]),
    }
    for name, has_empty in empty.items():
        if has_empty:
            config.refuse(f"{name} holds an empty item", [name], "remove that item")
    forced = {config["forced_bos_token_id"], *config["forced_eos_token_id"]}
    if both := sorted(forced & set(config["suppress_tokens"])):
        name = "forced_bos_token_id"
        name = name if config[name] == both[0] else "forced_eos_token_id"
        config.refuse(
            f"token {both[0]} is both forced and suppressed",
            [name, "suppress_tokens"],
            "remove it from one of them",
        )
