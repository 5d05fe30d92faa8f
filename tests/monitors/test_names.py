import pytest

from tracker.errors import UsageError
from tracker.ingest.name_params import params_from_name


@pytest.mark.parametrize(
    ("name", "gpus", "batch_size", "workers"),
    [
        ("UNET_2GPU_batch4_1workers", 2, 4, 1),
        ("DLRM_8g2kb0w", 8, 2048, 0),
        ("DLRM_4g65kb", 4, 65536, None),
        ("llama_8gpu_70b", 8, None, None),
        ("8GPU_b6", 8, 6, None),
        ("resnet-4gpus-bs128-workers8", 4, 128, 8),
        ("ta_1gpu_Original_16GB_20220830163442", 1, None, None),
        ("llama_7b", None, None, None),
        ("efficientnet_b4", None, None, None),
        ("a2-highgpu-8g", None, None, None),
        ("log_10k_resnet50_g4dn_2xl_1", None, None, None),
    ],
)
def test_usual_names(name, gpus, batch_size, workers):
    expected = {"gpus": gpus, "batch_size": batch_size, "workers": workers}
    assert params_from_name(name) == {k: v for k, v in expected.items() if v is not None}


def test_the_users_pattern_keeps_numbers_as_numbers():
    pattern = r"(?P<model>[a-z]+)_lr(?P<lr>[^_]+)_n(?P<nodes>\d+)(_(?P<tag>\w+))?"
    assert params_from_name("vit_lr3e-4_n8", pattern) == {"model": "vit", "lr": 3e-4, "nodes": 8}
    assert params_from_name("other", pattern) == {}


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(", "not a regular"), (r"(\d+)", "no named group")]
)
def test_a_useless_pattern_is_a_wrong_call(pattern, cause):
    with pytest.raises(UsageError, match=cause):
        params_from_name("run", pattern)
