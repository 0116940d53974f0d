"""One of two ranks on pretend devices. It writes what each step waited for: two ranks' prints would interleave."""

import json
import os
import sys
from pathlib import Path

import torch.distributed
from lightning.pytorch.strategies import DDPStrategy

from datamodules import batch
from lit_runner import main
from tests.pretend import device
from tests.pretend.test_pretend import Waits


class VotesAsOnNCCL(DDPStrategy):
    """Lightning's own votes, through the device. DDP's reducer takes no pretend tensors, so gradients stay apart."""

    def setup_distributed(self):
        self.set_world_ranks()
        if not torch.distributed.is_initialized():
            torch.distributed.init_process_group("gloo")

    def configure_ddp(self):
        pass

    def determine_ddp_device_ids(self):
        return None

    def block_backward_sync(self):
        return torch.enable_grad()

    def broadcast(self, obj, src=0):
        device.state.waits.append("a broadcast")
        return super().broadcast(obj, src)

    def reduce(self, tensor, *args, **kwargs):
        return super().reduce(tensor.cpu(), *args, **kwargs).to(tensor.device)

    def all_gather(self, tensor, *args, **kwargs):
        return super().all_gather(tensor.cpu(), *args, **kwargs).to(tensor.device)

    def barrier(self, *_):
        torch.distributed.all_reduce(torch.zeros(1))

    def teardown(self):
        pass


class TwoDevices(device.PretendAccelerator):
    @classmethod
    def get_parallel_devices(cls, devices):
        return [device.DEVICE] * 2


if __name__ == "__main__":
    batch._PINNING_DEVICES = (device.NAME,)
    with device.running():
        main(sys.argv[1:])
    Path(f"waits-{os.environ['RANK']}.json").write_text(json.dumps(Waits.of_step))
    os._exit(0)  # A gloo thread that frees a pretend tensor while Python shuts down aborts the process.
