"""torchvision's ResNet-18 with timm's weights, whose names are the same."""

import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

MODEL = "timm/resnet18.a1_in1k"


def resnet18() -> torch.nn.Module:
    network = torchvision.models.resnet18()
    network.load_state_dict(load_file(hf_hub_download(MODEL, "model.safetensors")))
    return network
