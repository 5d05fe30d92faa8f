import pytest


def raised_during(error, earlier):
    error.__context__ = earlier
    return error


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("Query interrupted"),
        raised_during(ValueError(), raised_during(KeyError(), KeyboardInterrupt())),
    ],
)
def test_ctrl_c_ends_quietly_however_it_surfaces(cli, monkeypatch, error):
    def interrupted(*arguments, **options):
        raise error

    monkeypatch.setattr("tracker.Warehouse.estimate", interrupted)
    result = cli("estimate", "layouts.csv")
    assert (result.exit_code, result.stderr.strip()) == (1, "Aborted!")
