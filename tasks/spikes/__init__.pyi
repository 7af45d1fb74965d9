from .features import ChannelPCA as ChannelPCA
from .features import PeakFeatures as PeakFeatures
from .matching import match as match
