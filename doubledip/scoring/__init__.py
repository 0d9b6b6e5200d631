"""From the attacks' scores to ASR, AUC and their intervals."""

from doubledip.scoring.evidence import Evidence
from doubledip.scoring.summary import Summary, summarize
from doubledip.scoring.thresholds import record_scores

__all__ = ["Evidence", "Summary", "record_scores", "summarize"]
