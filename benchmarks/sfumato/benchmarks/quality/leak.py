from sfumato.evaluation.leak import leak

__all__ = ["leak"]
