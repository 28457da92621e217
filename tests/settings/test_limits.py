import tracemalloc

import pytest

CAMERA = "cameras:\n  a:\n    source: a.mp4\n"
LISTS = "x-0: &a0 [1]\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 15))
MERGES = "x-0: &a0 {a: 1}\n" + "".join(f"x-{n}: &a{n} {{<<: [{f'*a{n - 1}, ' * 9}]}}\n" for n in range(1, 9))
CHAIN = "x-0: &a0 [1]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 99))
OVERSIZED_INPUTS = {
    "size": ("#" * 1_000_001, "at most 1,000,000 bytes"),
    "nesting": ("a: " + "[" * 400_000, "nested at most 20 deep"),
    "nesting by alias": (CHAIN, "nested at most 20 deep"),
    "aliases": (LISTS, "at most 100,000 values"),
    "merges": (MERGES, "at most 100,000 values"),
    "repeated text": (f"x-a: &a {'x' * 100_000}\nx-b: [{'*a, ' * 50}]", "2,000,000 characters"),
    "cycle": (CAMERA + "    masks: &m [*m]", "nested at most 20 deep, counting aliases"),
    "block nesting": ("- " * 400_000, "nested at most 20 deep"),
    "variables": (CAMERA + f"    username: {'${PATH}' * 10_000}", "at most 20 variables"),
    "points": (CAMERA + f"    masks: {'0.1,' * 200_000}0.1", "at most 500 points"),
    "polygons": (CAMERA + "    masks:\n" + "    - 0,0,1,0,1,1\n" * 201, "at most 200 polygons"),
    "cameras": ("cameras:\n" + "".join(f"  c{n}: {{source: a}}\n" for n in range(129)), "at most 128"),
    "zones": (CAMERA + "    zones:\n" + "".join(f"      z{n}:\n" for n in range(101)), "at most 100"),
    "source": (f"cameras:\n  a:\n    source: rtsp://{':@' * 200_000}", "at most 2000 characters"),
    "mistakes": (CAMERA + "".join(f"k{n}: 1\n" for n in range(60)), "and 10 more"),
}


@pytest.mark.parametrize("limit", OVERSIZED_INPUTS)
def test_loader_rejects_oversized_input_in_bounded_memory(get_issues, limit):
    text, expected = OVERSIZED_INPUTS[limit]
    tracemalloc.start()
    try:
        result = get_issues(text.encode())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert expected in result[-1]
    assert peak < 30e6


def test_loader_accepts_large_installation(load_config):
    outline = ", ".join(f"[{n / 10}, {n % 2}]" for n in range(10))
    zones = "".join(f"      z{n}: {{coordinates: [{outline}]}}\n" for n in range(50))
    cameras = load_config(
        "cameras:\n" + "".join(f"  c{n}:\n    source: a\n    zones:\n{zones}" for n in range(32))
    ).cameras
    assert [len(camera.zones) for camera in cameras.values()] == [50] * 32
