from coordinator.store.folder import Store


def test_a_blob_lives_while_it_is_held_or_in_use(tmp_path):
    store = Store(tmp_path)
    with store.holding() as outer:
        with store.holding() as inner:
            used, unused, shared = inner.put(b"used"), inner.put(b"unused"), inner.put(b"shared")
            assert outer.put(b"shared") == shared
        store.sweep(lambda: {used.digest})
        assert [store.path(blob.digest).exists() for blob in (used, unused, shared)] == [True, False, True]
    store.sweep(lambda: {used.digest})
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"used"]
