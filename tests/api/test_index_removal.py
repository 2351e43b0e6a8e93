"""An Index that forgets: its ids, its saved state, its memory, and its readers."""

import copy
import io
import threading

import pytest
import torch
from support import ROOT

from flaggems_cpp import Index

native = pytest.mark.native


def with_holes(device, as_tuple=False):
    keys = torch.tensor([50, 60, 70, 80], device=device)

    def form(own):
        return (own, own / 4) if as_tuple else own

    index = Index(form(keys))
    assert index.remove(form(keys[[2, 0, 2]])).tolist() == [2, 0, 2]
    return index, form


def test_freed_ids_are_handed_out_first_and_lowest_first(device):
    index, _ = with_holes(device)
    assert (len(index), index.ids.tolist(), index.values.tolist()) == (2, [1, 3], [60, 80])
    ids, new = index.add(torch.tensor([[9, 80], [9, 7], [70, 7]], device=device), return_new=True)
    assert ids.tolist() == [[0, 3], [0, 2], [4, 2]]
    assert new.tolist() == [[True, False], [True, True], [True, True]]
    assert index.add(torch.tensor(60, device=device)).tolist() == 1
    assert (index[4].item(), index[ids].tolist()) == (70, [[9, 80], [9, 7], [70, 7]])


def test_an_id_that_is_not_in_use_is_refused(device):
    index, _ = with_holes(device)
    for id in (0, 2, 4, -1, 2**40 + 1):
        with pytest.raises(IndexError, match=f"the id {id} is not in use"):
            index[[1, id]]
    for wrong in (torch.tensor([True]), 1.0, slice(1)):
        with pytest.raises(TypeError, match="ids must"):
            index[wrong]
    with pytest.raises(TypeError, match="not iterable"):
        list(index)


@native
def test_churn_leaves_no_trace(device):
    """Far more slices pass through than the table has slots."""
    keys = torch.arange(4000, device=device)
    index = Index(keys[:100])
    for start in range(0, 3900, 10):
        freed = index.remove(keys[start : start + 10])
        assert torch.equal(index.add(keys[start + 100 : start + 110]), freed)
    assert torch.equal(index.find(keys), torch.where(keys < 3900, -1, keys % 100))


@pytest.mark.parametrize("as_tuple", [False, True])
def test_it_is_saved_moved_and_copied_with_its_holes(device, as_tuple):
    index, form = with_holes(device, as_tuple)
    torch.save(index.state_dict(), stored := io.BytesIO())
    stored.seek(0)
    state = torch.load(stored, weights_only=True)
    assert (state["format"], state["ids"].tolist()) == (2, [1, 3])
    parent, other = torch.nn.Sequential(index), torch.nn.Sequential(Index(index.values))
    assert all(isinstance(entry, torch.Tensor) for entry in parent.state_dict().values())
    other.load_state_dict(parent.state_dict())
    for own in (Index.from_state_dict(state), copy.deepcopy(index), other[0]):
        own = own.to("cpu").to(device)
        assert own.add(form(torch.tensor([80, 1, 2, 3], device=device))).tolist() == [3, 0, 2, 4]


def test_a_state_without_holes_stays_in_format_1(device):
    index, _ = with_holes(device)
    index.add(torch.tensor([1], device=device))
    index.remove(torch.tensor([80], device=device))
    assert index.state_dict()["format"] == 1


def test_the_stored_sample_of_format_2_opens(device):
    state = torch.load(ROOT / "tests" / "stored" / "index-2.pt", device, weights_only=True)
    index = Index.from_state_dict(state)
    assert [part.tolist() for part in index[[3, 1]]] == [[80, 60], [20, 15]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ids": torch.tensor([3, 1])}, "ascending"),
        ({"ids": torch.tensor([-1, 1])}, "ascending"),
        ({"ids": torch.tensor([1, 2**31])}, "ascending"),
        ({"ids": torch.tensor([1.0, 3])}, "ascending"),
        ({"ids": torch.tensor([1])}, "'ids' has shape"),
        ({"ids": None}, "'ids' is of type"),
        ({"values": ()}, "not a dense tensor"),
        ({"values": torch.tensor([5, 5])}, "only 1 of its 2 slices are distinct"),
    ],
)
def test_a_damaged_state_is_refused(change, message):
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        Index.from_state_dict(with_holes("cpu")[0].state_dict() | change)


def test_it_compiles(device):
    def step(index, keys):
        before = index.find(keys)
        gone = index.remove(keys[:1])
        return before, gone, index.find(keys), *index.add(keys + 1, return_new=True), index.ids

    torch.compiler.reset()
    keys = torch.tensor([60, 79], device=device)
    compiled = torch.compile(step, fullgraph=True)(with_holes(device)[0], keys)
    torch.testing.assert_close(compiled, step(with_holes(device)[0], keys))


def test_readers_see_a_state_that_there_was(device):
    """Odd keys stay. Even ones come and go in two sets that trade the same ids."""
    keys = torch.arange(40_000, device=device)
    stay, sets = keys[1::2], (keys[::4], keys[2::4])
    index = Index(torch.cat([stay, sets[0]]))
    ids = torch.arange(30_000, device=device)
    torch.get_device_module(device).synchronize()
    done, faults = threading.Event(), []

    def read():
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            while not done.is_set():
                found = index.find(keys)
                present = [torch.equal(own, ids[20_000:]) for own in (found[::4], found[2::4])]
                absent = [bool((own < 0).all()) for own in (found[::4], found[2::4])]
                whole = all(map(max, present, absent)) and not all(present)
                faults.append(not (whole and torch.equal(found[1::2], ids[:20_000])))

    readers = [threading.Thread(target=read) for _ in range(2)]
    for reader in readers:
        reader.start()
    try:
        for turn in range(60):
            index.remove(sets[turn % 2])
            index.add(sets[1 - turn % 2])
    finally:
        done.set()
        for reader in readers:
            reader.join()
    assert faults
    assert not any(faults)


@pytest.mark.cuda
def test_a_graph_keeps_seeing_what_it_captured():
    index, _ = with_holes("cuda")
    keys = torch.tensor([60, 80, 5], device="cuda")
    index.find(keys)
    for change in (lambda: index.add(keys[2:]), lambda: index.remove(keys[:1])):
        before = index.find(keys)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            found = index.find(keys)
        change()
        graph.replay()
        assert torch.equal(found, before)
    assert index.find(keys).tolist() == [-1, 3, 0]
