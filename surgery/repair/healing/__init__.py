"""heal(): refits weights so that an edited model imitates its original."""
