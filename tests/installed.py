"""Install the server and the client separately, and test them from outside the repository.

python tests/installed.py /path/to/threadfold-*.whl /path/to/threadfold_client-*.whl
python tests/installed.py git+file:///the/clone "git+file:///the/clone#subdirectory=clients/python"
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from support import server

WEB_DIRECTORY = Path(__file__).resolve().parent.parent / "web"
CLIENT_PAGE = WEB_DIRECTORY.with_name("docs") / "python-client.md"


def install_package(requirement, directory):
    subprocess.run(["uv", "venv", "--quiet", "--python", sys.executable, directory], check=True)
    subprocess.run(
        ["uv", "pip", "install", "--quiet", "--python", directory, requirement], check=True
    )
    return directory / "bin"


def check_server(running_server):
    api = running_server.create_client(
        running_server.run_command("key", "create", "default").stdout.strip()
    )
    files = [
        path for path in WEB_DIRECTORY.rglob("*.*") if path.suffix not in (".py", ".pyc", ".ts")
    ]
    for url_path in ["/", *(f"/static/{path.relative_to(WEB_DIRECTORY)}" for path in files)]:
        api.http.get(url_path).raise_for_status()
    assert "GraphiQL" in api.http.get("/graphql", headers={"Accept": "text/html"}).text

    example = api.http.get("/static/example.json").text
    Path("example.json").write_text(example, "utf-8")
    compacted = running_server.run_command("compact", "example.json")
    assert compacted.returncode == 0 and 0 < len(compacted.stdout) < len(example), compacted.stderr

    compaction = api.compact(api.create(json.loads(example)["messages"]), autoConfirm=True)
    assert compaction["status"] == "APPLIED" and compaction["tokensSaved"] > 0, compaction


def check_client(python, running_server):
    """Run the client docs' first example with `python`, which cannot import the server."""
    example = re.search(r"```python\n(.*?)```", CLIENT_PAGE.read_text("utf-8"), re.DOTALL)[1]
    read_type_marker = (
        "import importlib.resources as r; (r.files('threadfold_client') / 'py.typed').read_text()"
    )
    environment = server.build_environment(url=running_server.url, key=running_server.create_key())
    output = subprocess.check_output(
        [python, "-c", f"{example}\n{read_type_marker}"], env=environment, text=True
    )
    assert "FINISHED" in output and "<summary" in output, output


def main(requirement, client_requirement):
    with TemporaryDirectory() as directory:
        server.PROGRAM = install_package(requirement, Path(directory) / "server") / "threadfold"
        python = install_package(client_requirement, Path(directory) / "client") / "python"
        os.chdir(directory)
        with server.Server(f"sqlite:///{directory}/installed.db") as running_server:
            check_server(running_server)
            check_client(python, running_server)
    print(f"{requirement} serves and compacts, and {client_requirement} uses it.")


if __name__ == "__main__":
    main(*sys.argv[1:])
