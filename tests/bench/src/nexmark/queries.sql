-- The queries of the Nexmark benchmark. Words in braces are spelt differently for each engine, in `dialect.rs`.
-- A ranking has a tie-breaker, and an average is rounded down, so that each query has one exact answer.

-- q0: pass-through
SELECT auction, bidder, price, ts, extra FROM bid;

-- q1: currency conversion
SELECT auction, bidder, price * 0.908 AS price_in_euros, ts, extra FROM bid;

-- q2: selection
SELECT auction, price FROM bid WHERE mod(auction, 123) = 0;

-- q3: local item suggestion
SELECT s.name, s.city, s.region, a.id
FROM auction AS a JOIN person AS s ON s.id = a.seller
WHERE s.region IN ('CA', 'ID', 'OR') AND a.category = 10;

-- q4: average price for a category (updating)
SELECT category, floor(avg(winning)) AS usual_price
FROM (SELECT a.category, a.id, max(b.price) AS winning FROM {bids in time} GROUP BY a.category, a.id) AS sold
GROUP BY category;

-- q5: hot items
WITH heat AS (SELECT window_start, window_end, auction, count(*) AS n FROM {hopping bids}
              GROUP BY window_start, window_end, auction)
SELECT h.auction, h.n
FROM heat AS h
JOIN (SELECT window_start, window_end, max(n) AS hottest FROM heat GROUP BY window_start, window_end) AS peak
ON h.window_start = peak.window_start AND h.window_end = peak.window_end AND h.n >= peak.hottest;

-- q6: average selling price by seller (updating)
SELECT seller, floor(avg(winning)) AS usual_price
FROM (SELECT seller, winning, row_number() OVER (PARTITION BY seller ORDER BY expires DESC, id) AS age
      FROM (SELECT a.seller, a.expires, a.id, max(b.price) AS winning FROM {bids in time}
            GROUP BY a.seller, a.expires, a.id) AS sold) AS by_age
WHERE age <= 10
GROUP BY seller;

-- q7: highest bid
SELECT b.auction, b.bidder, b.price, b.ts, b.extra
FROM bid AS b
JOIN (SELECT window_end, max(price) AS highest FROM {tumbling bid} GROUP BY window_start, window_end) AS best
ON b.price = best.highest AND b.ts >= best.window_end - INTERVAL '10' SECOND AND b.ts <= best.window_end;

-- q8: new users
SELECT joined.id, joined.name, joined.window_start
FROM (SELECT window_start, window_end, id, name FROM {tumbling person}
      GROUP BY window_start, window_end, id, name) AS joined
JOIN (SELECT window_start, window_end, seller FROM {tumbling auction}
      GROUP BY window_start, window_end, seller) AS selling
ON selling.seller = joined.id AND selling.window_start = joined.window_start AND selling.window_end = joined.window_end;

-- q9: winning bids (updating)
SELECT id, item, description, reserve, expires, seller, category, bidder, price, bid_time, extra
FROM (SELECT a.id, a.item, a.description, a.reserve, a.expires, a.seller, a.category, b.bidder, b.price,
             b.ts AS bid_time, b.extra, row_number() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.serial) AS standing
      FROM {bids in time}) AS ranked
WHERE standing <= 1;

-- q10: log to a file
SELECT auction, bidder, price, ts, extra, {day} AS bid_day, {minute} AS bid_minute FROM bid;

-- q11: user sessions
SELECT bidder, window_start, window_end, count(*) AS n FROM {sessions} GROUP BY bidder, window_start, window_end;

-- q12: windows, by event time
SELECT bidder, window_start, window_end, count(*) AS n FROM {tumbling bid} GROUP BY bidder, window_start, window_end;

-- q13: bounded side input
SELECT b.auction, b.bidder, b.price, b.ts, n.remark FROM bid AS b JOIN note AS n ON n.id = mod(b.auction, 10000);

-- q14: calculation
SELECT auction, bidder, price * 0.908 AS price_in_euros, ts, extra,
       CASE WHEN {hour} BETWEEN 8 AND 18 THEN 'day' WHEN {hour} = 7 OR {hour} = 19 THEN 'other' ELSE 'night' END AS light,
       char_length(extra) - char_length(replace(extra, 'c', '')) AS letters
FROM bid WHERE price * 0.908 > 1000000 AND price * 0.908 < 50000000;

-- q15: bidding statistics (updating)
SELECT {day} AS bid_day, {bids}, {bidders}, {auctions} FROM bid GROUP BY {day};

-- q16: channel statistics (updating)
SELECT channel, {day} AS bid_day, max({minute}) AS last_minute, {bids}, {bidders}, {auctions}
FROM bid GROUP BY channel, {day};

-- q17: auction statistics (updating)
SELECT auction, {day} AS bid_day, {bids}, min(price) AS lowest, max(price) AS highest, floor(avg(price)) AS usual_price,
       sum(price) AS all_prices
FROM bid GROUP BY auction, {day};

-- q18: last bid (updating)
SELECT auction, bidder, price, channel, url, ts, extra
FROM (SELECT *, row_number() OVER (PARTITION BY auction, bidder ORDER BY {latest first}) AS age FROM bid) AS by_age
WHERE age <= 1;

-- q19: top ten prices (updating)
SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY auction ORDER BY price DESC, serial) AS standing FROM bid) AS ranked
WHERE standing <= 10;

-- q20: bids with their auctions
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.ts, b.extra,
       a.item, a.description, a.reserve, a.expires, a.seller, a.extra AS about_auction
FROM bid AS b JOIN auction AS a ON a.id = b.auction
WHERE a.category = 10;

-- q21: channel ids
SELECT auction, bidder, price, channel,
       CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) END AS channel_id
FROM bid
WHERE lower(channel) IN ('apple', 'google', 'facebook', 'baidu') OR regexp_extract(url, '(&|^)channel_id=([^&]*)', 2) <> '';

-- q22: folders of a URL
SELECT auction, bidder, price, channel, {folders} FROM bid;

-- q23: bids with their bidders' own auctions
SELECT b.bidder, b.price, b.channel, p.name, p.email, p.city, a.item, a.reserve, a.expires, a.category
FROM bid AS b JOIN person AS p ON b.bidder = p.id JOIN auction AS a ON b.bidder = a.seller;
