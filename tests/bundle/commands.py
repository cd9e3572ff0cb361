"""The bundle's commands as users type them."""

import subprocess
import sys

from paan_monai.locations import bundle_root


def bundle_command(verb, configs, *words, processes=1, **options):
    files = [str(bundle_root() / "configs" / f"{name}.json") for name in configs]
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--standalone", "--local-addr=127.0.0.1"]
    launcher = [*launcher, f"--nproc-per-node={processes}"] if processes > 1 else []
    flags = [f"--{name}={value}" for name, value in options.items()]
    return [sys.executable, *launcher, "-m", "monai.bundle", verb, *words, f"--config_file={files}", *flags]


def run(command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr[-12000:]
    return done.stdout
