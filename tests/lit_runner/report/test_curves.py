from lit_runner.report.curves import read_curves


def test_curves_are_in_order_of_step_and_pass_over_damage(caplog):
    lines = b'{"step": 2, "a": 1, "b": null}\n{"step": 1, "a": 2.5}\n{"step": 2, "a": 3}\n'
    for text in (lines, b"\0\0 oops\n" + lines):
        assert {name: [each.tolist() for each in curve] for name, curve in read_curves(text).items()} == {
            "a": [[1, 2], [2.5, 3]]
        }
    assert caplog.text.count("1 damaged line") == 1
