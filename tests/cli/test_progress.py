from overt.cli.progress import show_progress


def test_the_time_left_leaves_out_the_wait_for_the_first_sample(monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr("overt.cli.progress.time.monotonic", lambda: clock[0])
    with show_progress() as progress:
        for clock[0], done in [(0, 4), (100, 5), (110, 10), (120, 15), (121, 45)]:
            progress("generating", done, 45)
    assert capsys.readouterr().err.splitlines() == [
        "generating 15/45, 0:02:00 elapsed, 0:01:00 left",
        "generating 45/45, 0:02:01 elapsed, 0:00:00 left",
    ]
