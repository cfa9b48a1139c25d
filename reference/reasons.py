"""Why each client that is not in an aggregate was left out of it, in words."""

from fedspec.reference.defences.staged import DEPENDENT
from fedspec.reference.result import Result

NOT_KEPT = {
    "mean": "has weight 0",
    "krum": "does not have the lowest Krum score",
    "multi-krum": "has too high a Krum score",
    "bulyan": "was not chosen in any pass of Krum",
    "fedlad": DEPENDENT,
    "fedlad-exact": DEPENDENT,
    "foolsgold": "has updates too like another client's",
    "fltrust": "points away from the server's own update",
    "flame": "lies outside the main cluster",
}


def left_out(result: Result, submitted: int, defence: str) -> dict[int, str]:
    """The reason for each position that is not kept, whether screening or the defence gave it.

    Example:
        >>> from fedspec.reference import multi_krum
        >>> left_out(multi_krum([[0], [1], [2], [90], [3], [float("nan")]], f=1), 6, "multi-krum")
        {3: 'has too high a Krum score', 5: 'holds NaN or infinity'}
    """
    otherwise, kept = NOT_KEPT.get(defence, f"got no weight from {defence}"), set(result.kept)
    return {at: result.rejected.get(at, otherwise) for at in range(submitted) if at not in kept}
