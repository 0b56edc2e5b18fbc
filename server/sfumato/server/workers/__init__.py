"""`--workers`: engines in processes of their own, behind one front."""
