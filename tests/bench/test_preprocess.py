from bench.programs import output_of_module


def test_a_row_for_each_case(program, tmp_path):
    options = ["--tenon", program, "--device", "cpu", "--batch", 1, "--size", 32, "--iterations", 1]
    table = output_of_module("bench.preprocess", *options, env={"TENON_CACHE_DIR": str(tmp_path)}, timeout=300)
    rows = [line.split(" | ") for line in table.splitlines() if line.endswith("x |")]
    assert [row[0] for row in rows][-2:] == ["| 1920x1080 nv12, bilinear", "| 1920x1080 bgr, antialiased"]
    assert all(float(row[1]) > 0 and float(row[4]) > 0 for row in rows)
