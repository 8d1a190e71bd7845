import re

from support import ROOT


def test_the_examples_of_the_python_page_run(capsys):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    exec("\n".join(blocks), {})
    assert "stopped early" in capsys.readouterr().out
