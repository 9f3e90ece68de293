"""What the graph around a site says about its numbers, and what rules require of them."""
