use std::io::Cursor;

use proptest::prelude::*;

use super::*;

fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<(String, Option<f64>)>, String> {
    let rows = || {
        let mut table = TableReader::new("t.csv", Cursor::new(bytes.into()), &["node", "x_m"])?;
        let (node, x) = (table.column("node")?, table.column("x_m")?);
        let mut rows = Vec::new();
        while let Some(row) = table.next_row()? {
            rows.push((row.required(node, Row::text)?.to_owned(), row.number(x)?));
        }
        Ok(rows)
    };
    rows().map_err(|error: TableError| error.to_string())
}

#[test]
fn every_dialect_gives_the_same_rows() {
    let expected = vec![("Tür".to_owned(), Some(-1.5)), ("b".to_owned(), Some(12.125))];
    for text in [
        "node,x_m\nTür,-1.5\nb,12.125",
        "\u{feff}node,x_m\r\nTür,-1.5\r\nb,12.125\r\n",
        "node,x_m\rTür,-1.5\rb,12.125\r",
        "Site plan;\n\nNode;X (m)\nTür;-1,5\n;\nb;12,125\n",
        "sep=;\nnode;x_m\nTür;-1.5\nb;12.125\n",
        "note\tNODE \t x\nfirst\t Tür \t−1,5\n\tb\t12,125\t\t\n",
        "node,x_m\n\"Tür\",\"-1,5\"\n# moved in May\nnode,x_m\nb,\"12,125\"\n",
    ] {
        assert_eq!(read(text).as_ref(), Ok(&expected), "{text:?}");
    }
    let utf16: Vec<u8> =
        "\u{feff}node\tx_m\r\nTür\t-1.5\r\nb\t12.125".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read(utf16), Ok(expected));
}

#[test]
fn thousands_marks_and_the_columns_unit_are_read_past() {
    for cell in ["-1,203.5", "-1.203,5", "−1\u{a0}203,5", "-1 203.5", "-1'203.5", "-1203.5 m", "-1,203.5M"] {
        assert_eq!(read(format!("node\tx_m\na\t{cell}\n")), Ok(vec![("a".into(), Some(-1203.5))]), "{cell}");
    }
}

#[test]
fn faults_name_the_line_and_the_cause() {
    for (text, expected) in [
        (&b"title\n\nnode,x_m\na,1\n\nb,NaN\nc,2\n"[..], "t.csv, line 6: x_m is 'NaN'"),
        (b"node,x_m\r\na,1\r\n\r\nb,far\r\nc,2\r\n", "t.csv, line 4: x_m is 'far'"),
        (b"title\rnode,x_m\ra,1\rb,far\rc,2\r", "t.csv, line 4: x_m is 'far'"),
        (b"node,x_m\na,12 mm\n", "line 2: x_m is '12 mm'"),
        (b"node,x_m\na,45.123.456\n", "line 2: x_m is '45.123.456'"),
        (b"node,x_m\na,12 34\n", "line 2: x_m is '12 34'"),
        (b"node,x_m\na,1,5\n", "line 2: 3 cells under a header of 2"),
        (b"node,x_m\na,1.5\nb,\"1,234\"", "line 3: x_m '1,234' could be a decimal or thousands"),
        (b"node;x_m\na;1,5\nb;1.234\n", "line 3: x_m '1.234' could be a decimal or thousands"),
        (b"node,x_m,y_m\na,1,2\nb,1", "line 3: the file is cut off"),
        (b"node,x_m\nT\xfcr,1\n", "line 2: node is not UTF-8"),
        (b"node,x_m,X_M\n", "line 1: more than one column could be x_m"),
        (b"node,y_m\na,1\n", "no header line with a column named x_m"),
        (b"", "the file is empty"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn an_endless_row_is_refused() {
    let error = read(format!("node,x_m\n\"{}", "a".repeat(3 << 20))).unwrap_err();
    assert!(error.contains("longer than 1 MiB"), "{error}");
}

proptest! {
    #[test]
    fn written_text_stays_text_and_reads_back(name in "[-=+@'a-c\",;][-=+@'a-c\",; ]{0,6}[a-c]", x_m in -1e6..1e6f64) {
        let mut bytes = Vec::new();
        let mut table = TableWriter::new(&mut bytes, &["node", "x_m"]).unwrap();
        table.text(name.as_str()).number(x_m, 3).end_row().unwrap();
        drop(table);
        let first = bytes["node,x_m\n".len()..].iter().take(2).find(|&&byte| byte != b'"');
        prop_assert!(!matches!(first, Some(b'=' | b'+' | b'-' | b'@')));
        let rows = read(bytes).unwrap();
        prop_assert_eq!(&rows[0].0, &name);
        prop_assert!((rows[0].1.unwrap() - x_m).abs() <= 0.000_501);
    }

    #[test]
    fn no_bytes_cause_a_panic(body in proptest::collection::vec(any::<u8>(), 0..200)) {
        let outcome = read([b"node,x_m\n".as_slice(), &body].concat());
        prop_assert!(outcome.err().is_none_or(|error| error.starts_with("t.csv, line ")));
    }
}
