import os
import pty
import re
import subprocess
import sys
import time

import shoal


def test_a_short_run_says_nothing_unless_asked(capsys):
    shoal.map(abs, range(5)).compute(scheduler="sync")
    assert capsys.readouterr() == ("", "")
    shoal.map(int, "12x", name="parse").compute(progress=True, errors="collect")
    output, errors = capsys.readouterr()
    assert output == "" and re.search(r"parse: 2/3 items, 1 failed, .*finished after", errors)


def test_a_log_gets_plain_lines_with_the_rate_and_time_left(capsys):
    job = shoal.map(time.sleep, [0.1] * 30, name="nap")
    job.compute(scheduler="sync")
    errors = capsys.readouterr().err
    assert re.match(r"nap: \d+/30 items, [\d.]+/s, 0:\d\d left\n", errors)
    assert "\r" not in errors and "\x1b" not in errors
    job.compute(scheduler="threads", progress=False)
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar_and_a_name_stays_text():
    source = "import shoal, time; shoal.map(time.sleep, [0.1] * 20, name='[red]x').compute()"
    reader, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "PYTHONIOENCODING": "utf-8"}
    with subprocess.Popen([sys.executable, "-c", source], stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with open(reader, "rb", buffering=0) as screen:
            try:
                while part := screen.read(4096):
                    shown += part
            except OSError:  # Linux's way to say that the other end has closed.
                pass
    assert all(text in shown.decode() for text in ("[red]x", "━", " left", "20/20 items"))


def test_a_notebook_gets_a_bar_prints_and_the_cells_source_in_tracebacks(tmp_path):
    import nbclient
    import nbformat

    cells = [
        "import shoal, time\ndef work(x):\n"
        "    print('hello', x)\n    time.sleep(0.4)\n    return 1 / x",
        "values = shoal.map(work, [1, 0], name='<b>x').compute(errors='collect', progress=True)",
        "values = shoal.map(work, [7, 0]).submit(errors='collect').result()\n"
        "print(values[1].traceback)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    nbclient.NotebookClient(
        notebook, timeout=120, resources={"metadata": {"path": tmp_path}}
    ).execute()
    second, third = (cell.outputs for cell in notebook.cells[1:])
    (bar,) = [output.data["text/html"] for output in second if output.output_type == "display_data"]
    assert '<progress value="1">' in bar and "&lt;b&gt;x" in bar
    assert "hello 1" in "".join(output.get("text", "") for output in second)
    printed = "".join(output.get("text", "") for output in third)
    assert "hello 7" in printed and "return 1 / x" in printed
