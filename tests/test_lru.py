from proxy.lru import Lru


def test_what_was_used_longest_ago_goes_first():
    memory = Lru(6, cost=len)
    for key in "abc":
        memory.put(key, "xx")
    memory.get("a")
    memory.put("d", "xxx")
    assert [key for key, _ in memory.items()] == ["a", "d"]


def test_replacing_or_removing_an_entry_frees_its_room():
    memory = Lru(4, cost=len)
    for key, value in (("a", "xxx"), ("a", "x"), ("b", "xxx")):
        memory.put(key, value)
    memory.remove("b")
    memory.put("c", "xxx")
    assert memory.items() == [("a", "x"), ("c", "xxx")]


def test_a_value_too_large_to_keep_does_not_leave_the_old_one():
    memory = Lru(4, cost=len)
    for key, value in (("a", "x"), ("b", "x"), ("a", "xxxxx")):
        memory.put(key, value)
    assert memory.items() == [("b", "x")]


def test_use_renews_the_age():
    now = [0]
    memory = Lru(9, max_idle=10, clock=lambda: now[0])
    memory.put("used", 1)
    memory.put("idle", 2)
    for now[0] in (8, 16):
        assert memory.get("used") == 1
    assert memory.get("idle") is None
