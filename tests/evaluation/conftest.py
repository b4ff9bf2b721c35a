import pytest

import stable_worldmodel as swm

AWKWARD = '=<script>document.title="x"</script> | $a_b$ [red]é'
SUITE = {
    "env": "swm/TwoRoom-v1",
    "episodes": 12,
    "budget": 30,
    "scenarios": [
        {"name": "trained", "variation_values": {"background.color": [100, 150, 200]}},
        {"name": "night", "variation_values": {"background.color": [0, 0, 80]}},
        {
            "name": "fast",
            "shifts": [{"target": "dynamics", "mode": "scale", "params": {"param": "agent.speed", "factor": 2}}],
        },
        {"name": AWKWARD, "sweep": {"gauss.sigma": [4, 200]}},
        {
            "name": "attack",
            "shifts": [
                {"target": "observation", "mode": "adversarial", "params": {"eps": 8, "steps": 1}},
                {"target": "observation", "mode": "relative", "params": {"frac": 0.01}},
            ],
        },
    ],
}


@pytest.fixture(scope="session")
def model(root):
    return swm.load_model(root / "tests/models/released/tworoom")


@pytest.fixture(scope="session")
def suite():
    return SUITE


@pytest.fixture(scope="session")
def evaluated(model, tmp_path_factory):
    """The folder and the results of the shipped TwoRoom model on `suite`."""
    folder = tmp_path_factory.mktemp("evaluated")
    return folder, swm.OODEvaluator(model, SUITE).run(folder)
