"""The defining step of each method with which CMCL and MetaFed are compared."""

from fedspec.reference.learning.methods.dp_fedavg import private_gradient
from fedspec.reference.learning.methods.feddecorr import feddecorr_term
from fedspec.reference.learning.methods.feddr_plus import feddr_loss, simplex_frame
from fedspec.reference.learning.methods.fedsam import sam_gradient
from fedspec.reference.learning.methods.metavers import episode_loss, nearest_prototype
from fedspec.reference.learning.methods.per_fedavg import per_fedavg_gradient
from fedspec.reference.learning.methods.pfa import pfa
from fedspec.reference.learning.methods.robust_hdp import robust_hdp_weights
from fedspec.reference.learning.methods.weiavg import weiavg

__all__ = [
    "episode_loss",
    "feddecorr_term",
    "feddr_loss",
    "nearest_prototype",
    "per_fedavg_gradient",
    "pfa",
    "private_gradient",
    "robust_hdp_weights",
    "sam_gradient",
    "simplex_frame",
    "weiavg",
]
