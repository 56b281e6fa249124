"""Checks the back end on a real model: perplexity beside the CPU's, and a server's memory.

Usage: with_a_model.py FOLDER_OF_TOOLS MODEL TEXT [REQUESTS]
GGML_BACKEND_PATH and HEDDLE_DEVICE name the back end.
"""

import json
import random
import re
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHES = ["-fa off", "-fa on", "-fa on -ctk q8_0 -ctv q8_0", "-fa on -ctk q4_0 -ctv q4_0"]


def perplexities_agree(tools: Path, model: str, text: str) -> bool:
    def on(device: str, cache: str) -> float:
        options = f"-c 256 -b 512 --chunks 4 -dev {device} {cache}".split()
        command = [str(tools / "llama-perplexity"), "-m", model, "-f", text, *options]
        output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
        return float(re.findall(r"PPL = ([\d.]+)", output)[0])

    worst = 0.0
    for cache in CACHES:
        own, cpu = on("Heddle0", cache), on("none", cache)
        print(f"{cache}: perplexity {own}, and {cpu} on the CPU")
        worst = max(worst, abs(own / cpu - 1))
    return worst < 0.03


def server_stays_level(tools: Path, model: str, requests: int) -> bool:
    """The first half of the requests meets each kind of batch, so the second should add nothing."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(seed: int) -> str:
        rng = random.Random(seed)
        prompt = [rng.randrange(300, 9000) for _ in range(rng.randrange(1, 8))]
        body = {"prompt": prompt, "n_predict": rng.randrange(1, 4), "ignore_eos": True}
        with opener.open(f"http://127.0.0.1:{port}/completion", json.dumps(body).encode()) as reply:
            return str(json.load(reply)["content"])

    options = f"-dev Heddle0 --port {port} -np 4 -c 2048 --cache-ram 0 --log-disable".split()
    server = subprocess.Popen([str(tools / "llama-server"), "-m", model, *options])
    try:
        while server.poll() is None:
            try:
                ask(0)
                break
            except OSError:
                time.sleep(1)
        sizes = []
        with ThreadPoolExecutor(4) as clients:
            for tenth in range(10):
                list(clients.map(ask, range(tenth * requests // 10, (tenth + 1) * requests // 10)))
                status = Path(f"/proc/{server.pid}/status").read_text()
                sizes.append(int(re.findall(r"RssAnon:\s*(\d+)", status)[0]) // 1024)
    finally:
        server.terminate()
    print(f"MiB after each tenth of {requests} requests: {sizes}")
    return sizes[-1] <= 1.05 * sizes[4]


if __name__ == "__main__":
    folder, model_file, text_file, *count = sys.argv[1:]
    agree = perplexities_agree(Path(folder), model_file, text_file)
    is_level = server_stays_level(Path(folder), model_file, int(count[0]) if count else 1000)
    sys.exit(0 if agree and is_level else "FAILED")
