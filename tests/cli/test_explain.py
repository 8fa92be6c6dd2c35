from tests.support import run


def test_the_list_is_grouped_by_subject():
    listed = run("explain").stdout
    assert listed.index("Memory, GPUs and disks") < listed.index("shm-too-small") < listed.index("Routers and")


def test_words_search_the_checks():
    found = run("explain", "Redis", "evict").stdout
    assert "redis-cannot-evict" in found and "port-collision" not in found


def test_a_misspelt_command_gets_a_suggestion():
    result = run("chekc")
    assert result.exit_code == 2 and "Did you mean check?" in result.output
