from tools import picture_kernels


def test_the_ptx_is_made_of_todays_source():
    text = picture_kernels.PTX.read_text(encoding="utf-8")
    assert text.startswith(picture_kernels.heading()), "Run `python -m tools.picture_kernels`"
