"""How often each interval holds the truth, in new worlds from several families."""
