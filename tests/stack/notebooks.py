"""Running a notebook in a real Jupyter kernel."""

from nbclient import NotebookClient


def execute(notebook, folder, cell_seconds):
    """Runs every cell in `folder`, and returns what each code cell printed."""
    client = NotebookClient(notebook, timeout=cell_seconds, kernel_name="python3")
    client.km = client.create_kernel_manager()
    # The kernel then talks through sockets in the folder, and opens no port.
    client.km.transport = "ipc"
    client.km.ip = str(folder / "kernel")
    client.execute(cleanup_kc=True, cwd=str(folder))
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return ["".join(output.get("text", "") for output in cell.outputs) for cell in code_cells]
