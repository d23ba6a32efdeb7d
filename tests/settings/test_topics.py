from overt.settings.declarations import TOPICS
from overt.settings.groups import RunSettings, declared
from overt.settings.loading import LoadSettings


def test_every_setting_has_a_topic():
    assert TOPICS.keys() >= declared().keys()


def test_an_unused_default_stands_under_its_own_topic_or_else_its_groups():
    assert "server     base_url=null" in repr(LoadSettings().explain())
    assert "running    problems=[]" in repr(RunSettings().explain())
