"""Programs written against a release's `tensorwell.checkpoint` keep working."""

import pytest
from release import RELEASES, broken_promises
from release_python import checkpoint_facts

pytest.importorskip("torch")


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_the_checkpoint_package(release):
    assert broken_promises(release, "checkpoint.txt", checkpoint_facts()) == []
