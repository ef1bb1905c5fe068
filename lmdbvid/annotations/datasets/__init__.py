"""What is particular to the lists of well-known datasets. To add one, subclass Dataset and list it here."""

from .audioset import AudioSet
from .dataset import Dataset
from .hugging_face import HuggingFace
from .kinetics import Kinetics
from .lmdbvid_table import LMDBVidTable
from .msr_vtt import MsrVtt
from .open_sora import OpenSora
from .something_something import SomethingSomething
from .ucf101 import UCF101
from .webvid import WebVid

# A table is named after the first that it has a typical column of.
DATASETS: tuple[Dataset, ...] = (
    LMDBVidTable(),
    Kinetics(),
    SomethingSomething(),
    WebVid(),
    OpenSora(),
    HuggingFace(),
    UCF101(),
    AudioSet(),
    MsrVtt(),
)
